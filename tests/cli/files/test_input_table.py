"""Column selection and parsing."""

import numpy as np
import pandas as pd
import pytest

from covey.errors import InvalidArgument
from covey.tables.table import Column

ROWS = range(30)
DATES = pd.date_range("2024-01-05", periods=30, freq="13D")
DATE_FORMATS = [
    "%F",
    "%d/%m/%Y",
    "%d.%m.%y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%FT%TZ",
    "%m/%d/%Y %I:%M %p",
    "%a, %d %b %Y",
]


def build_csv_with_numeric_column(name, cells):
    return pd.DataFrame({name: list(cells), "x": np.arange(len(cells)) / 7}).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("customerID", [row * 7 % 11 for row in ROWS], "an id"),
        ("order no", [1000 + 3 * row for row in ROWS], "an id"),
        ("", ROWS, "an id"),
        ("subject", range(1, 31), "an id"),
        ("account", [f"{row * 3:03}" for row in ROWS], "an id"),
        ("tag", [f"T-{row}" for row in ROWS], "an id"),
        ("tag", [f"T-{row}" for row in range(12_000)], "an id"),
        ("note", [f"rang about order {row} today" for row in ROWS], "free text"),
        ("created_at", [1_700_000_000 + row for row in ROWS], "a date"),
        ("nothing", [""] * 30, "empty"),
        *[("seen", DATES.strftime(date_format), "a date") for date_format in DATE_FORMATS],
    ],
)
def test_non_feature_columns_are_excluded(read_content, name, cells, reason):
    selection = read_content(build_csv_with_numeric_column(name, cells)).select()
    assert selection.table.columns == (Column("x"),)
    assert selection.exclusion_reasons == {name or "column_1": reason}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", [1000 + row * row for row in ROWS]),
        ("age", range(18, 48)),
        ("x0", range(1, 6)),
        ("lipid", ROWS[::-1]),
        ("index", [row / 4 for row in ROWS]),
        ("time", range(100_000, 100_030)),
    ],
)
def test_distinct_or_sorted_numeric_columns_are_kept(read_content, name, cells):
    assert read_content(build_csv_with_numeric_column(name, cells)).select().table.values[
        :, 0
    ].tolist() == list(cells)


@pytest.mark.parametrize(
    "scale", [["2", "4", "5more"], ["3rd"] * 28 + ["1st", "2nd"], ["None", "Some"], ["Aa", "AA"]]
)
def test_text_resembling_numbers_or_missing_values_can_be_categorical(read_content, scale):
    table = read_content(build_csv_with_numeric_column("kind", scale * 10)).select().table
    assert table.columns[0].categories == tuple(dict.fromkeys(scale))


def test_frame_index_is_excluded_but_short_headerless_counter_is_kept(read_content):
    assert read_content(",a,b\n7,1,2\n2,3,4\n5,5,6\n").select().exclusion_reasons == {"column_1": "an id"}
    assert read_content("".join(f"{row},2.5,3\n" for row in range(8))).select().exclusion_reasons == {}


def test_column_selection(read_content):
    input_table = read_content("id,Mass,kind,seen,truth\n007,1.5,a,2024-01-05,0\n008,2.5,b,2024-01-06,1\n")
    requested = input_table.select(columns=["mass", "ID", "seen"])
    assert requested.table.values.tolist() == [[1.5, 7], [2.5, 8]]
    assert requested.exclusion_reasons == {"seen": "a date"}
    numeric = input_table.select(ignore=["seen", "truth"], numeric_only=True)
    assert numeric.table.columns == (Column("Mass"),)
    assert numeric.exclusion_reasons == {"id": "an id", "kind": "categories, where only numbers can be used"}
    with pytest.raises(InvalidArgument, match="no column 'weight'; the file has 'id', 'Mass', 'kind'"):
        input_table.select(ignore=["weight"])
    with pytest.raises(InvalidArgument, match=r"no column is left.*'seen' \(a date\)"):
        input_table.select(columns=["seen"])


def test_column_lookup_ignores_case_unless_ambiguous(read_content):
    input_table = read_content("ab,AB\n1,2\n")
    assert input_table.read_labels("AB").tolist() == [2]
    with pytest.raises(InvalidArgument, match="could be any of 'ab', 'AB'"):
        input_table.read_labels("Ab")


@pytest.mark.parametrize("row", [0, 5, 900])
@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("oops", "is not a number"),
        ("3 kg", "is not a number"),
        ("-inf", "is infinite"),
        ("1e999", "is infinite"),
    ],
)
def test_invalid_cell_is_reported_unless_column_is_ignored(read_content, row, cell, problem):
    cells = [f"{index}.5" for index in range(1000)]
    cells[row] = cell
    input_table = read_content(build_csv_with_numeric_column("mass", cells))
    with pytest.raises(InvalidArgument, match=f"line {row + 2}, column 'mass': '{cell}' {problem}"):
        input_table.select()
    assert input_table.select(ignore=["mass"]).table.columns == (Column("x"),)


def test_match_columns_uses_model_types(read_content):
    model = [
        Column("x"),
        Column("Grade", ("a", "1")),
        Column("sex", ("male",)),
        Column("y"),
        Column("z", ("p",)),
    ]
    table = read_content("z,y,extra,sex,grade,x\n,NA,9,MALE,2,3\n").match_columns(model)
    np.testing.assert_array_equal(table.values, [[3, 2, 0, np.nan, np.nan]])
    assert table.columns == (model[0], Column("Grade", ("a", "1", "2")), *model[2:])
    with pytest.raises(InvalidArgument, match="line 2, column 'x': 'tall' is not a number"):
        read_content("x,y\ntall,1\n").match_columns([Column("x")])


def test_labels_are_integers_or_strings_and_never_missing(read_content):
    input_table = read_content("a,b,c,d\n-1,x,1,p\n2.0,y,,NA\n")
    assert input_table.read_labels("a").dtype == np.int64
    assert (input_table.read_labels("a").tolist(), input_table.read_labels("b").tolist()) == (
        [-1, 2],
        ["x", "y"],
    )
    for name in "cd":
        with pytest.raises(InvalidArgument, match=f"line 3, column '{name}'.*is a missing value"):
            input_table.read_labels(name)
