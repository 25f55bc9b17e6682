"""The type that the conversion gives each column, and the columns that it rejects."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import covey
from covey.tables.cells import CellColumn, NumberFormat
from covey.tables.conversion import convert_table
from covey.tables.selection import CellTable
from covey.tables.table import Column, ColumnKind

LARGE_INTEGERS = [2**60, 2**60 + 1, 2**60 + 2]
FRAME_TYPES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


def create_text_table(columns, **options):
    """Return the table of a text file with these columns."""
    return CellTable(
        [CellColumn(name, np.array(cells, object), None, NumberFormat()) for name, cells in columns.items()],
        **options,
    )


@pytest.mark.parametrize("create_frame", FRAME_TYPES)
@pytest.mark.parametrize(
    ("true", "false"),
    [(True, False), (1, 0), (1.0, 0.0), ("Yes", "No"), ("TRUE", "false"), ("y", "n"), ("1", "0")],
)
def test_every_spelling_of_a_flag_is_one_feature(create_frame, true, false):
    table = convert_table(create_frame({"member": [true, None, false, true]}))
    assert table.columns == (Column("member"),)
    np.testing.assert_array_equal(table.values[:, 0], [1, np.nan, 0, 1])


@pytest.mark.parametrize(
    "cells", [["F", "F"], ["F", "M"], ["T", "N"], ["Yes", "No", "Maybe"], ["NA", "EU"], ["10", "20"], ["-"]]
)
def test_typed_text_that_resembles_another_type_is_categorical(cells):
    assert convert_table({"x": cells}).columns == (Column("x", tuple(dict.fromkeys(cells))),)


def test_spellings_of_a_category_merge_unless_the_type_is_declared():
    cells = ["Male", "male ", "MALE", "other"]
    assert convert_table({"x": cells}).values[:, 0].tolist() == [0, 0, 0, 1]
    assert convert_table({"x": pd.Categorical(cells)}).values[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cells",
    [
        pd.Categorical(["b", None, "a", "b"], ["unused", "a", "b"]),
        pl.Series(["b", None, "a", "b"], dtype=pl.Enum(["unused", "a", "b"])),
        pa.DictionaryArray.from_arrays(pa.array([2, None, 1, 2]), ["unused", "a", "b"]),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (["b", None], ["a", "b"])]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", None, "a", "b"]).dictionary_encode())),
        np.ma.masked_equal(["b", "z", "a", "b"], "z"),
        ["b", pd.NA, "a", "b"],
    ],
)
def test_category_codes_follow_first_appearance(cells):
    table = convert_table({"x": cells})
    assert table.columns == (Column("x", ("b", "a")),)
    np.testing.assert_array_equal(table.values[:, 0], [0, np.nan, 1, 0])


@pytest.mark.parametrize(
    "convert_frame",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        lambda frame: pa.concat_tables([pa.table(frame[:7]), pa.table(frame[7:])]),
        lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_long_columns_are_factorized_like_short_ones(convert_frame):
    cells = ["b", None, "a", "b"] * 3000
    columns = {"text": cells, "declared": pd.Categorical(cells, ["unused", "a", "b"])}
    table = convert_table(convert_frame(pd.DataFrame(columns)))
    assert table.columns == (Column("text", ("b", "a")), Column("declared", ("b", "a")))
    np.testing.assert_array_equal(table.values.T, [[0, np.nan, 1, 0] * 3000] * 2)


def test_declared_categories_may_be_any_values():
    frame = pd.DataFrame({"bin": pd.cut([1, 9], [0, 5, 10]), "flag": pd.Categorical([True, False])})
    assert convert_table(frame).columns == (
        Column("bin", ("(0, 5]", "(5, 10]")),
        Column("flag", ("True", "False")),
    )


@pytest.mark.parametrize("create_frame", FRAME_TYPES)
def test_decimals_and_quantities_are_numbers(create_frame):
    columns = {"price": [Decimal("1.25"), None, Decimal("3.50")], "mass": ["2.5 kg", "NA", "1,000 kg"]}
    table = convert_table(create_frame(columns))
    assert table.columns == (Column("price"), Column("mass", unit="kg"))
    np.testing.assert_array_equal(table.values, [[1.25, 2.5], [np.nan, np.nan], [3.5, 1000]])


@pytest.mark.parametrize("create_frame", FRAME_TYPES)
@pytest.mark.parametrize("cells", [[[1.0, 2.0], None, [3.0, None]], ["[1, 2]", None, "[3, nan]"]])
def test_list_column_is_a_vector(create_frame, cells):
    table = convert_table(create_frame({"embedding": cells}))
    assert [column.name for column in table.columns] == ["embedding[0]", "embedding[1]"]
    np.testing.assert_array_equal(table.values, [[1, 2], [np.nan, np.nan], [3, np.nan]])


def test_fixed_size_lists_and_matrices_are_vectors():
    matrix = np.arange(6.0).reshape(3, 2)
    for data in ({"v": matrix}, pl.DataFrame({"v": matrix}), pa.table(pl.DataFrame({"v": matrix}))):
        np.testing.assert_array_equal(convert_table(data).values, matrix)


def test_record_batch_and_structured_array_keep_their_names():
    frame = pd.DataFrame({"x": [1.5, 2.5], "y": [3, 4]})
    for data in (pa.RecordBatch.from_pandas(frame), frame.to_records(index=False)):
        assert convert_table(data).columns == (Column("x"), Column("y"))


def test_pandas_index_in_an_arrow_table_is_not_a_feature():
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=pd.Index([70, 3], name="position"))
    assert convert_table(pa.Table.from_pandas(frame)).columns == (Column("x"),)


@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, lambda columns: [{1: 1.0, "1": 2.0}]])
def test_names_with_the_same_text_are_rejected(create_frame):
    with pytest.raises(covey.InvalidArgument, match="two columns are named '1'"):
        convert_table(create_frame({1: [1.0], "1": [2.0]}))


@pytest.mark.parametrize("create_frame", FRAME_TYPES)
@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("tag", [f"T-{row}" for row in range(40)], "an id"),
        ("tag", [f"T-{row}" for row in range(12_000)], "an id"),
        ("order_id", [7 * row for row in range(40)], "an id"),
        ("note", [f"rang about order {row} today" for row in range(40)], "free text"),
        ("seen", ["2024-01-05", "2024-02-06"] * 20, "a date"),
        ("seen", [datetime.date(2024, 1, 5)] * 40, "a date"),
        ("tokens", [[1], [1, 2]], "lists"),
        ("tokens", [["a"], ["b"]], "lists"),
        ("blob", [b"a", b"b"], "neither numbers nor text"),
    ],
)
def test_non_feature_column_is_rejected_by_name(create_frame, name, cells, reason):
    with pytest.raises(covey.InvalidArgument, match=f"column '{name}' is not a feature .{reason}") as raised:
        convert_table(create_frame({"x": [0.5] * len(cells), name: cells}))
    assert raised.value.column == name


def test_selection_reports_the_kind_of_each_excluded_column():
    columns = {"tag": [f"T-{row}" for row in range(30)], "seen": ["2024-01-05"] * 30, "x": ["1.5"] * 30}
    results = {"cluster_input": ["1"] * 30, "cluster": ["-1"] * 30, "outlier_score": ["0.5"] * 30}
    selection = create_text_table(columns | results).select()
    assert selection.table.columns == (Column("x"),)
    assert selection.exclusions["tag"].kind is ColumnKind.IDENTIFIER
    assert selection.exclusions["seen"].kind is ColumnKind.DATE
    assert {selection.exclusion_reasons[name] for name in results} == {"an earlier result"}


def test_categorical_option_overrides_numbers_and_ids():
    table = create_text_table({"store_id": ["7", "7.0", "NA", "3"]}, categorical=["STORE_ID"]).select().table
    assert table.columns == (Column("store_id", ("7", "3")),)
    np.testing.assert_array_equal(table.values[:, 0], [0, 0, np.nan, 1])


@pytest.mark.parametrize(
    "data",
    [
        *[create_frame({"key": LARGE_INTEGERS}) for create_frame in FRAME_TYPES],
        pl.DataFrame({"key": [*LARGE_INTEGERS, None]}),
        pa.table({"key": [*map(Decimal, LARGE_INTEGERS)]}),
        np.array(LARGE_INTEGERS)[:, None],
        -np.array(LARGE_INTEGERS)[:, None],
        [[integer, 0.5] for integer in LARGE_INTEGERS],
    ],
)
def test_integers_that_float64_merges_are_rejected(data):
    with pytest.raises(covey.InvalidArgument, match="precision") as raised:
        convert_table(data)
    assert raised.value.row == 1


def test_large_integers_in_a_file_are_rejected_only_if_they_merge():
    texts = np.array([*map(str, LARGE_INTEGERS)], object)
    column = CellColumn("mass", texts.astype(float), None, NumberFormat(), lambda: texts)
    with pytest.raises(covey.InvalidArgument, match="precision"):
        CellTable([column]).select()
    assert CellTable([column], categorical=["mass"]).select().table.values[:, 0].tolist() == [0, 1, 2]
    assert convert_table(np.array([[2**60 + 1], [2**61]])).values.tolist() == [[2.0**60], [2.0**61]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_matrix_is_not_copied(dtype):
    matrix = np.ones((3, 2), dtype)
    assert convert_table(matrix).values is matrix
