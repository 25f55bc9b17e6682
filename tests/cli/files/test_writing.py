"""Writing the input with added columns."""

import csv
import zipfile

import numpy as np
import pandas as pd
import pytest

from covey.errors import InvalidArgument
from covey.tables.table import Column
from covey_service.cli.files import read

TEXT = 'id,x,=kind,cluster\n007,-1.50,=1+1,5\n008,NA,"@a, ""b""",6\n009,2e3,-c,7\n'
ADDED = {"cluster": np.array([0, -1, 1], np.int32), "score": np.array([0.5, -0.25, np.nan])}
EXTENSIONS = ["csv", "tsv", "parquet", "xlsx"]


@pytest.mark.parametrize("first", EXTENSIONS)
@pytest.mark.parametrize("second", EXTENSIONS)
def test_output_round_trips(read_content, tmp_path, first, second):
    input_table = read_content(TEXT)
    input_table.write_file(str(tmp_path / f"first.{first}"), ADDED)
    read(str(tmp_path / f"first.{first}")).write_file(
        str(tmp_path / f"it's*.{second}"), {"in": np.arange(3) > 0}
    )
    reloaded = read(str(tmp_path / f"it's*.{second}"))
    assert reloaded.column_names == ("id", "x", "=kind", "cluster_input", "cluster", "score", "in")
    assert reloaded.read_labels("id").tolist() == ["007", "008", "009"]
    assert reloaded.read_labels("=kind").tolist() == ["=1+1", '@a, "b"', "-c"]
    expected = np.column_stack([input_table.select().table.values, ADDED["score"], [0, 1, 1]])
    np.testing.assert_array_equal(reloaded.read_labels("cluster"), ADDED["cluster"])
    assert reloaded.read_labels("cluster_input").tolist() == [5, 6, 7]
    np.testing.assert_array_equal(reloaded.select().table.values, expected)


def test_csv_keeps_cell_text_and_escapes_formulas(read_content, tmp_path):
    read_content(TEXT).write_file(str(tmp_path / "out.csv"), ADDED)
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["id", "x", "'=kind", "cluster_input", "cluster", "score"],
        ["007", "-1.50", "'=1+1", "5", "0", "0.5"],
        ["008", "NA", '\'@a, "b"', "6", "-1", "-0.25"],
        ["009", "2e3", "'-c", "7", "1", ""],
    ]


def test_semicolon_dialect_is_preserved(read_content, tmp_path):
    read_content("a;A\n-1,5;2\n").write_file(str(tmp_path / "out.csv"), {"score": np.array([0.5])})
    assert (tmp_path / "out.csv").read_text() == "a;A;score\n-1,5;2;0,5\n"


def test_workbook_has_numbers_and_no_formulas(read_content, tmp_path):
    read_content(TEXT).write_file(str(tmp_path / "out.xlsx"), ADDED)
    cells = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<f>" not in cells
    assert "<t>=1+1</t>" in cells and "<v>-1.5</v>" in cells


def test_parquet_casts_to_numbers_only_if_lossless(read_content, tmp_path):
    read_content("long,n,x\n12345678901234567891,1,1.5\n1,2,2\n").write_file(
        str(tmp_path / "out.parquet"), {}
    )
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert frame.to_numpy().tolist() == [["12345678901234567891", 1, 1.5], ["1", 2, 2.0]]
    assert frame["n"].dtype == np.int64


def test_parallel_read_preserves_row_order(read_content, tmp_path):
    rows = np.arange(300_000)
    input_table = read_content("n,pad\n" + "".join(f"{row},{'x' * 60}\n" for row in rows))
    input_table.write_file(str(tmp_path / "out.csv"), {"cluster": rows})
    frame = pd.read_csv(tmp_path / "out.csv", usecols=["n", "cluster"])
    np.testing.assert_array_equal(frame, np.column_stack([rows, rows]))


def test_output_may_overwrite_input(read_content, tmp_path):
    input_table = read_content("a,b\n1.5,2\n")
    input_table.write_file(str(tmp_path / "data.csv"), {"cluster": np.array([0])})
    assert (tmp_path / "data.csv").read_text() == "a,b,cluster\n1.5,2,0\n"
    assert input_table.read_labels("a").tolist() == ["1.5"]


def test_failed_write_preserves_existing_file(read_content, tmp_path):
    input_table = read_content(f"a,b\n1,{'x' * 40_000}\n")
    (tmp_path / "out.xlsx").write_text("old")
    for name, message in [
        ("out.xlsx", "too long"),
        ("out.json", "must end in"),
        ("no/out.csv", "No such file"),
    ]:
        with pytest.raises(InvalidArgument, match=f"cannot write .*{message}"):
            input_table.write_file(str(tmp_path / name), {})
    assert (tmp_path / "out.xlsx").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "out.xlsx"]


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    "content",
    [
        "@relation r\n@attribute x real\n@attribute kind {'=a',b}\n@data\n1.5,'=a'\n?,b\n2,?\n",
        '{"x": 1.5, "kind": "=a"}\n{"kind": "b"}\n{"x": 2}\n',
        ",x,kind\n0,1.5,=a\n1,,b\n0,2,\n",
    ],
    ids=["arff", "jsonl", "index"],
)
def test_output_has_the_same_features_as_its_input(read_content, tmp_path, extension, content):
    input_table, path = read_content(content), str(tmp_path / f"out.{extension}")
    for _ in range(2):  # the second output has `cluster_input` too
        input_table.write_file(
            path, {"cluster": np.array([0, -1, 1]), "outlier_score": np.array([0.5, 3, 1])}
        )
        input_table = read(path)
        table = input_table.select().table
        assert table.columns == (Column("x"), Column("kind", ("=a", "b")))
        np.testing.assert_array_equal(table.values, [[1.5, 0], [np.nan, 1], [2, np.nan]])
