import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import covey
from covey.tables.conversion import convert_table
from covey.tables.labels import convert_labels

COLUMNS = {"x": [1, None, 3], "kind": ["b", None, "a"], "flag": [True, False, True]}
VALUES = [[1, 0, 1], [np.nan, np.nan, 0], [3, 1, 1]]


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"kind": "category"}),
        pd.DataFrame(COLUMNS).astype(object),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"kind": pl.Categorical}),
        pa.table(COLUMNS),
        [dict(zip(COLUMNS, row)) for row in zip(*COLUMNS.values())],
    ],
)
def test_every_container_converts_to_the_same_table(data):
    table = convert_table(data)
    assert table.columns == (covey.Column("x"), covey.Column("kind", ("b", "a")), covey.Column("flag"))
    np.testing.assert_array_equal(table.values, VALUES)


def test_plain_rows_may_mix_numbers_and_text():
    table = convert_table(list(zip(*COLUMNS.values())))
    assert [column.categories for column in table.columns] == [(), ("b", "a"), ()]
    np.testing.assert_array_equal(table.values, VALUES)


def test_masked_cells_are_missing():
    np.testing.assert_array_equal(convert_table(np.ma.masked_equal([[1, 9]], 9)).values, [[1, np.nan]])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            pd.DataFrame({"when": pd.to_datetime(["2020-01-01"])}),
            r"column 'when' is not a feature \(a date\)",
        ),
        (
            pd.DataFrame({"x": ["1.5", "2.5", "oops"]}),
            "row 2, column 'x': 'oops' is not a number",
        ),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "unique"),
        ([[str(number)] for number in range(30)] * 3, "numbers as text"),
        ([[1.5], ["oops"]], "row 1, column 0"),
        (np.ones((2, 2), complex), "complex"),
        ({"x": [1, 2], "y": [1]}, "column 'y' has 1 rows"),
        ({"x": 1}, "column 'x'"),
        ("table.csv", "not str"),
    ],
)
def test_invalid_tables_are_rejected(data, cause):
    with pytest.raises(covey.InvalidArgument, match=cause):
        convert_table(data)


def test_labels_of_any_type_become_integers():
    assert convert_labels([2.0, -1.0], "labels")[0].tolist() == [2, -1]
    codes, names = convert_labels(pd.Series(["b", "a", "b"]), "truth")
    assert names[codes].tolist() == ["b", "a", "b"]
