"""Format detection, and the formats other than delimited text."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from covey.errors import InvalidArgument
from covey.tables.table import Column
from covey_service.cli.files import read

ARFF = """% a comment
@relation r
@attribute 'body mass' integer
@attribute grade {1,2}
@attribute seen date "yyyy-MM-dd"
@data
1.5,2,2024-01-05
% another
?,1,2024-01-06
"""


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def encode_npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def test_npz_gives_its_matrix_and_its_arrays_of_one_value_per_row(read_content):
    matrix = np.array([[1.5, 2], [3, 4], [5, 9]], np.float16)
    input_table = read_content(encode_npz(labels=[[7, 8, 7]], data=matrix, names=["x", "y"], version=1))
    assert input_table.column_names == ("column_1", "column_2", "labels")
    np.testing.assert_array_equal(input_table.select().table.values, matrix)
    assert input_table.select(["column_1", "labels"]).table.values[:, 1].tolist() == [7, 8, 7]
    assert input_table.read_labels("labels").tolist() == [7, 8, 7]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize(
    "content",
    ["a;b\n1,5;2\n".encode("utf-16"), b'{"a": 1.5, "b": 2}', encode_npy(np.array([[1.5, 2]]))],
    ids=len,
)
def test_compressed_file_is_read(read_content, compress, content):
    assert read_content(compress(content)).select().table.values.tolist() == [[1.5, 2]]


def test_json_lines_of_objects_keep_types_and_line_numbers(read_content):
    input_table = read_content(
        '{"x": 1.5, "zone": "10", "size": {"w": 2}, "v": [1, 2], "seen": "2024-01-05"}\r\n\r\n'
        '{"zone": "20", "x": null, "size": {"w": 3}, "v": [3, 4], "seen": "2024-01-06"}\r\n'
    )
    selection = input_table.select()
    assert input_table.column_names == ("x", "zone", "size.w", "v", "seen")
    assert selection.table.columns[1] == Column("zone", ("10", "20"))
    np.testing.assert_array_equal(selection.table.values, [[1.5, 0, 2, 1, 2], [np.nan, 1, 3, 3, 4]])
    assert (selection.exclusion_reasons, input_table.locate_row(1)) == ({"seen": "a date"}, "line 3")


@pytest.mark.parametrize(
    "text", ['# note\n{"a": 1}\n{"a": 7}', '{"a": 1}\r{"a": 7}\r', '\ufeff{"a": 1}\n{"a": 7}']
)
def test_json_lines_accept_comments_and_any_line_ending(read_content, text):
    assert read_content(text).read_numbers("a").tolist() == [1, 7]


@pytest.mark.parametrize("header", ["", '["x", "y", "kind"]\n'])
def test_json_lines_of_arrays_give_one_column_per_element(read_content, header):
    table = read_content(header + '[1.5, 20, "a, b"]\n[2.5, null, "c"]\n[3.5, 7, "a, b"]\n').select().table
    np.testing.assert_array_equal(table.values, [[1.5, 20, 0], [2.5, np.nan, 1], [3.5, 7, 0]])
    assert table.columns[2] == Column("kind" if header else "column_3", ("a, b", "c"))


def test_json_key_that_mixes_numbers_and_text_is_parsed_like_csv(read_content, tmp_path):
    input_table = read_content('{"x": 1.5}\n{"x": "n/a"}\n{"x": "3"}\n')
    np.testing.assert_array_equal(input_table.select().table.values, [[1.5], [np.nan], [3]])
    input_table.write_file(str(tmp_path / "out.csv"), {})
    assert (tmp_path / "out.csv").read_text() == "x\n1.5\nn/a\n3\n"


def test_parquet_index_categories_and_lists_are_obeyed(read_content):
    frame = pd.DataFrame(
        {"zone": pd.Categorical([10, 20, 10]), "floor": ["1", "2", "2"], "v": [[1.5, 2], [3, 4], [5, 7]]},
        index=pd.Index([910, 35, 35], name="customer"),
    )
    selection = read_content(frame.to_parquet()).select()
    assert selection.table.columns[:2] == (Column("zone", ("10", "20")), Column("floor", ("1", "2")))
    assert selection.table.values.tolist() == [[0, 0, 1.5, 2], [1, 1, 3, 4], [0, 1, 5, 7]]
    assert selection.exclusion_reasons == {"customer": "an id"}


@pytest.mark.parametrize("directory_name", ["a=b", "x=7", "it's [a]*"])
@pytest.mark.parametrize(
    "content",
    [pd.DataFrame({"x": [1.5]}).to_parquet(), '{"x": 1.5}', "x\n1.5\n", "Title\n\nx,\n1.5,\n"],
    ids=len,
)
def test_temporary_directory_is_not_a_partition_or_glob(
    read_content, tmp_path, monkeypatch, directory_name, content
):
    (tmp_path / directory_name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / directory_name))
    table = read_content(content).select().table
    assert (table.columns, table.values.tolist()) == ((Column("x"),), [[1.5]])


@pytest.mark.parametrize(
    "rows",
    [
        "1.5\t'a %b'\n2\tc\n",
        "1.5, 'a %b' % a note, with a comma\n2,c\t%another\n",
        "1.5,'a %b',{3}\n2,c\n",
        "{0 1.5, 1 'a %b'}, {0.5}\n{0 2, 1 c}\n",
    ],
)
def test_arff_accepts_tabs_comments_and_instance_weights(read_content, rows):
    header = "@relation\tr\n@attribute\tx\treal % a note\n@attribute kind {'a %b', c} % more\n@data % rows\n"
    table = read_content(header + rows).select().table
    assert table.columns == (Column("x"), Column("kind", ("a %b", "c")))
    assert table.values.tolist() == [[1.5, 0], [2, 1]]


def test_arff_instance_weights_are_a_column(read_content):
    input_table = read_content("@relation r\n@attribute x real\n@data\n1.5,{3}\n2\n")
    assert input_table.read_numbers("instance_weight").tolist() == [3, 1]


def test_arff_keeps_declared_types(read_content):
    input_table = read_content(ARFF)
    selection = input_table.select()
    assert selection.table.columns == (Column("body mass"), Column("grade", ("2", "1")))
    np.testing.assert_array_equal(selection.table.values, [[1.5, 0], [np.nan, 1]])
    assert (selection.exclusion_reasons, input_table.locate_row(1)) == ({"seen": "a date"}, "line 9")


def test_parquet_keeps_declared_types(read_content):
    frame = pd.DataFrame({"x": [0.1, None], "ok": [True, False], "at": pd.to_datetime([0, 1], utc=True)})
    selection = read_content(frame.to_parquet()).select()
    assert selection.table.columns == (Column("x"), Column("ok"))
    np.testing.assert_array_equal(selection.table.values, [[0.1, 1], [np.nan, 0]])
    assert selection.exclusion_reasons == {"at": "a date"}


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "f2", "i8", "u1"])
def test_npy_reads_every_numeric_dtype(read_content, dtype):
    array = np.array([[5, 1, 2], [3, 9, 4]], dtype, order="F")
    input_table = read_content(encode_npy(array))
    np.testing.assert_array_equal(input_table.select().table.values, array)
    assert (input_table.column_names[2], input_table.locate_row(1)) == ("column_3", "row 2")


def test_workbook_reads_first_table_at_any_offset(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "d.m.yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "About this file")
        worksheet = book.add_worksheet("Data")
        worksheet.write(2, 1, "Survey")
        worksheet.write_row(4, 1, ["x", "seen", "kind"])
        worksheet.write_row(5, 1, [1.234, datetime.date(2024, 1, 5), "two\nlines"])
        worksheet.write_row(7, 1, ["2", datetime.datetime(2024, 1, 6, 10, 30), "b"])
    input_table = read(str(tmp_path / "book.xlsx"))
    selection = input_table.select()
    assert selection.table.columns == (Column("x"), Column("kind", ("two\nlines", "b")))
    assert selection.table.values.tolist() == [[1.234, 0], [2, 1]]
    assert (selection.exclusion_reasons, input_table.locate_row(1)) == (
        {"seen": "a date"},
        "sheet 'Data', row 8",
    )


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", pd.DataFrame({"a": [1], "b": [2]}).to_parquet()], ids=len)
def test_reads_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read("-").select().table.values.tolist() == [[1, 2]]


@pytest.mark.parametrize("name", ["*.csv", "[o]ther.csv", 'it\'s "x".csv', "data.csv.gz", "a=1.parquet"])
def test_path_is_not_interpreted_as_glob_or_format(read_content, name):
    read_content("a,b\n8,9\n", "other.csv")
    assert read_content("a,b\n1,2\n", name).select().table.values.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "a header but no rows"),
        ("# nothing\n", "only comments"),
        (bytes(range(256)), "binary"),
        ('[{"a": 1}]', "it is a JSON document"),
        ('{\n  "a": [1]\n}', "it is a JSON document"),
        ("<html><table>", "it is XML or HTML"),
        (b"ARROW1\0\0", "it is Arrow IPC"),
        (b"SQLite format 3\0", "it is an SQLite database"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "Compressed file ended"),
        ('{"a": 1}\n\n{"a": 2}\n{"a": \n{"a": 3}\n', "line 4 is not a valid JSON object"),
        ('{"a": 1}\n[2]\n', "line 2 is not a valid JSON object"),
        ("[1, 2]\n\n[3,\n", "line 3 is not a valid JSON array"),
        ('[1, 2]\n"ab"\n', "line 2 is not a valid JSON array"),
        ("[1, 2]\n[3, 4]\n[5]\n", "line 3 has 1 value"),
        (encode_npz(train=np.ones((3, 2)), test=np.ones((2, 2))), "several matrices.*train.*test"),
        (encode_npz(data=np.array([{}])), "Object arrays cannot be loaded"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (b"PAR1\0 cut short, long before its end", "magic bytes"),
        (pd.DataFrame({"a": [1.0]})[:0].to_parquet(), "no rows"),
        (encode_npy(np.array([{}])), "Object arrays cannot be loaded"),
        (encode_npy(np.ones((9, 9)))[:-8], "EOF: reading array data"),
        (encode_npy(np.ones((2, 2, 2))), r"shape is \(2, 2, 2\)"),
        (encode_npy(np.ones(2, complex)), "real numbers"),
        (ARFF + "1.5,2\n", "line 10"),
        (ARFF + "1.5%d,2,x\n", "line 10"),
        (ARFF + "1.5,%s,x\n", "line 10"),
        (ARFF.partition("1.5")[0], "no rows"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_invalid_file_is_rejected_with_cause(read_content, content, message):
    with pytest.raises(InvalidArgument, match=f"cannot read .*data.csv: .*{message}"):
        read_content(content)


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(InvalidArgument, match="No such file"):
        read(str(tmp_path / "absent.csv"))
    with pytest.raises(InvalidArgument, match="Is a directory"):
        read(str(tmp_path))


def test_reading_and_writing_import_no_heavy_library(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,x\n2,y\n")
    script = """
import sys, numpy
from covey_service.cli.files import read
for name in "out.csv", "out.parquet", "out.xlsx":
    read("in.csv").write_file(name, {"cluster": numpy.arange(2)})
    read(name).select()
print({"pandas", "pyarrow", "scipy", "polars", "numba"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr
