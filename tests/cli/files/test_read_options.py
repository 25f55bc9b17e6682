"""The options that override what is detected from a file."""

import numpy as np
import pandas as pd
import pytest
import typer
import xlsxwriter

from covey.errors import InvalidArgument
from covey.tables.table import Column
from covey_service.cli.app import app

UNNAMED = ("column_1", "column_2", "column_3")


@pytest.mark.parametrize(
    ("text", "options", "names", "values"),
    [
        ("a:b\n1:2\n", {"delimiter": ":"}, ("a", "b"), [[1, 2]]),
        ("a,x\tb\n1\t2\n", {"delimiter": "tab"}, ("a,x", "b"), [[1, 2]]),
        ("a,x  b\n1 \t2\n", {"delimiter": "space"}, ("a,x", "b"), [[1, 2]]),
        ("5,9\n1,2\n", {"header": True}, ("5", "9"), [[1, 2]]),
        ("Title\n5,9,4\n1,2,7\n", {"header": True}, ("5", "9", "4"), [[1, 2, 7]]),
        (
            "0,1,2\n.5,.1,.3\n.2,.7,.1\n",
            {"header": False},
            UNNAMED,
            [[0, 1, 2], [0.5, 0.1, 0.3], [0.2, 0.7, 0.1]],
        ),
        ("a,b,c\nx,y,z\n", {"header": False}, UNNAMED, [[0, 0, 0], [1, 1, 1]]),
        ("Source,Lab\n\na,b\n1,2\n", {"skip_rows": 2}, ("a", "b"), [[1, 2]]),
        ("a,b,c\nmm,g,s\n1,2,7\n", {"skip_rows": 2}, UNNAMED, [[1, 2, 7]]),
        ("8;8\n9;9\n9;9\n5,9\n1,2\n", {"skip_rows": 3, "header": True}, ("5", "9"), [[1, 2]]),
        ("a\tb\n1,250\t2\n", {"decimal": ","}, ("a", "b"), [[1.25, 2]]),
        ("a\tb\n1,250\t2\n", {"decimal": "."}, ("a", "b"), [[1250, 2]]),
        ("x\n1,5\n2,5\n", {"decimal": ","}, ("x",), [[1.5], [2.5]]),
    ],
)
def test_option_overrides_detection(read_content, text, options, names, values):
    input_table = read_content(text, **options)
    assert (input_table.column_names, input_table.select().table.values.tolist()) == (names, values)


@pytest.mark.parametrize(
    ("content", "options", "parameter"),
    [
        ("1,2,3\n7,1,4\n2,9,3\n", {}, "header"),
        ("A,10,20,30\nB,5,45,11\nC,17,3,40\n", {}, "header"),
        ("sample,400,410,435\n" + "S,.1,.5,.2\nT,.3,.1,.4\n" * 6, {}, "header"),
        ("1,x;y,2\n3,p;q,4\n", {}, "delimiter"),
        ("a\tb\n1,250\t1\n2,500\t2\n", {}, "decimal"),
        ("a\n1\n", {"delimiter": "::"}, "delimiter"),
        ("a\n1\n", {"decimal": "comma"}, "decimal"),
        ("a\n1\n", {"sheet": "Data"}, "sheet"),
        (pd.DataFrame({"a": [1]}).to_parquet(), {"skip_rows": 0}, "skip_rows"),
        ('{"a": 1}', {"header": False}, "header"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_ambiguous_file_or_invalid_option_names_the_flag(read_content, content, options, parameter):
    with pytest.raises(InvalidArgument, match="--" + parameter.replace("_", "-")) as raised:
        read_content(content, **options).select()
    assert raised.value.parameter == parameter


def test_skip_rows_disables_title_detection(read_content):
    with pytest.raises(InvalidArgument, match="line 3 has 3 values where the table has 1"):
        read_content("Title\nNote\na,b,c\n1,2,7\n", skip_rows=1)


def test_categorical_reads_numbers_as_categories(read_content):
    table = read_content("Zone,x\n10,1.5\n20,2.5\n10,3.5\n", categorical=["zone"]).select().table
    assert table.columns == (Column("Zone", ("10", "20")), Column("x"))


def test_sheet_selects_a_worksheet(read_content, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, rows in {"First": [["a", "b"], [1, 2]], "Second": [[8, 8], ["c", "d"], [3, 4]]}.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    content = (tmp_path / "book.xlsx").read_bytes()
    table = read_content(content, sheet="Second", skip_rows=1).select().table
    assert table.columns == (Column("c"), Column("d"))
    np.testing.assert_array_equal(table.values, [[3, 4]])
    with pytest.raises(InvalidArgument, match=r"--sheet must be one of .*First.*Second"):
        read_content(content, sheet="Third")


@pytest.mark.parametrize(
    "path",
    [
        "search",
        "fit",
        "select-k",
        "predict",
        "evaluate",
        "refit",
        "models report",
        "models cut",
        "jobs result",
    ],
)
def test_every_command_that_reads_a_file_has_the_options(path):
    command = typer.main.get_command(app)
    for name in path.split():
        command = command.get_command(None, name)
    names = {parameter.name for parameter in command.params}
    assert names >= {"delimiter", "header", "skip_rows", "decimal", "sheet", "categorical"}
