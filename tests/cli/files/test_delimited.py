"""Reading delimited text."""

import numpy as np
import pandas as pd
import pytest

from covey.errors import InvalidArgument
from covey.tables.table import Column
from covey_service.cli.files import read
from testkit import public_data

CLEAN_CSV = "mass,depth,site\n1250.5,-3,Åre\n0.25,,Oslo\n7.5,4,Åre\n8.5,5,Oslo\n"
VALUES = [[1250.5, -3, 0], [0.25, np.nan, 1], [7.5, 4, 0], [8.5, 5, 1]]
COLUMNS = (Column("mass"), Column("depth"), Column("site", ("Åre", "Oslo")))
GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
SPACED_TEXT = CLEAN_CSV.replace(",,", ",NA,").replace(",", "  ")
DIALECTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "spaces": SPACED_TEXT,
    "spaces and a tab": SPACED_TEXT.replace("  Å", "\tÅ").replace("  O", "\tO").replace("  site", "\tsite"),
    "doubled tab": CLEAN_CSV.replace("7.5,", "7.5,,").replace(",", "\t"),
    "decimal commas": GERMAN_CSV,
    "decimal commas and tabs": GERMAN_CSV.replace(";", "\t"),
    "thousands points": GERMAN_CSV.replace("1250", "1.250"),
    "thousands commas": CLEAN_CSV.replace("1250.5", '"1,250.5"'),
    "thousands spaces": GERMAN_CSV.replace("1250", "1\N{NARROW NO-BREAK SPACE}250"),
    "minus sign": CLEAN_CSV.replace("-", "\N{MINUS SIGN}"),
    "accounting": CLEAN_CSV.replace("-3", "(3)"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "title": "Survey, 2024\n\n" + CLEAN_CSV,
    "padded title": "Survey,,\nYear,2024,\n,,\n" + CLEAN_CSV,
    "title with other delimiters": "Survey, north, 2024\n" + GERMAN_CSV,
    "wide title": "Mass, depth, site, and more\n" + CLEAN_CSV,
    "group names": "size,,origin\n" + CLEAN_CSV,
    "no units": CLEAN_CSV.replace("site\n", "site\n-,-,\n"),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "sep line": "sep=;\n" + GERMAN_CSV,
    "comments": "# made by a script\n" + CLEAN_CSV.replace("7.5", "# a note\n7.5"),
    "commented header": "# " + SPACED_TEXT,
    "blank first line": "\n" + CLEAN_CSV,
    "blank rows": CLEAN_CSV.replace("7.5", "\n,,\n  \n7.5") + "\n\n",
    "underlined header": CLEAN_CSV.replace("site\n", "site\n----,-----,----\n"),
    "rows end in a separator": CLEAN_CSV.replace("\n", ",\n").replace("site,", "site"),
    "padding": CLEAN_CSV.replace(",", " , "),
    "padded quotes": CLEAN_CSV.replace("Oslo", '  "Oslo"'),
    "letter case": CLEAN_CSV.replace("4,Åre", "4,ÅRE"),
    **{
        f"missing {token}": CLEAN_CSV.replace(",,", f",{token},")
        for token in ["NA", "n/a", "NaN", "null", "?", "-", "#N/A", "#NULL!"]
    },
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_parses_to_the_same_table(read_content, dialect):
    table = read_content(DIALECTS[dialect]).select().table
    assert table.columns == COLUMNS
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.values.flags.c_contiguous and table.values.flags.writeable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_non_ascii_text_decodes_in_every_encoding(read_content, encoding):
    rng = np.random.default_rng(0)
    symbols = list("é€ñ°" if encoding == "cp1252" else "\N{MINUS SIGN}é€😀東§Ã")
    for _ in range(6):
        texts = ["a" + "".join(rng.choice(symbols, rng.integers(1, 4))) for _ in range(3)]
        text = "kind,x\n" + "".join(f"{word},1\n" for word in texts)
        assert read_content(text.encode(encoding)).read_labels("kind").tolist() == texts


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("1,2\n3,4\n", ("column_1", "column_2"), 2),
        ("1,5;2,5\n3,5;4,5\n", ("column_1", "column_2"), 2),
        ("1,5 2,5\n3,5 4,5\n", ("column_1", "column_2"), 2),
        ("Readings\n1,2,3\n4,5,6\n", ("column_1", "column_2", "column_3"), 2),
        ("a,x\nb,y\na,y\nb,x\n", ("column_1", "column_2"), 4),
        ("color,size\nred,big\nred,small\n", ("color", "size"), 2),
        ("body mass\n1\n2\n", ("body mass",), 2),
        ("a,tags\n1,x|y|z\n2,p|q|r\n", ("a", "tags"), 2),
        ("a\tb\nx, y, z\t1\np, q, r\t2\n", ("a", "b"), 2),
        ("7\n", ("column_1",), 1),
        ("land,2019,2020\nx,1,2\ny,3,4\n", ("land", "2019", "2020"), 2),
        ("0,1\n.5,.1\n.2,.3\n.4,.6\n", ("0", "1"), 3),
        ("sample,400.5,402.5,404.5\nS0,.1,.5,.2\nS1,.3,.1,.4\n", ("sample", "400.5", "402.5", "404.5"), 2),
        (",0,1,2\n0,5,1,7\n1,2,9,4\n", ("column_1", "0", "1", "2"), 2),
        ("1,2,3\n4,5,6\n9,1,4\n", ("column_1", "column_2", "column_3"), 3),
        ("1,,3\n4,5,6\n9,1,4\n", ("column_1", "column_2", "column_3"), 3),
        ("Readings,,\n1,2,5\n4,5,6\n", ("column_1", "column_2", "column_3"), 2),
        ("Survey\ncolor,size\nred,big\nred,small\n", ("color", "size"), 2),
        ("mass, kg;size, cm\n1,5;2,5\n3,5;4,5\n", ("mass, kg", "size, cm"), 2),
        ("a,,c\n1,2,5\n4,5,6\n", ("a", "column_2", "c"), 2),
        ("a,b\na,1\nc,2\n", ("a", "b"), 2),
        ("Source,Lab\n\na,b\n1,2\n", ("a", "b"), 1),
        ("Survey\n\nmass\n1\n2\n", ("mass",), 2),
        ("mass kind\n1.5 red\n2.5 blue\n3.5 red\n", ("mass", "kind"), 3),
        ("a, b, c\td\nx, y, z\t1\np, q, r\t2\n", ("a, b, c", "d"), 2),
        ("a,\tb\n1,\t2\n5,\t3\n", ("a", "b"), 2),
        ("0,1,2,3\n" + "7,1,4,2\n" * 10, ("0", "1", "2", "3"), 10),
        ("#,a\n1,2\n2,3\n", ("#", "a"), 2),
        ('"a" "b c"\n"1" 2 3\n"2" 4 5\n"3" 6 7\n', ("column_1", "a", "b c"), 3),
        (",a,a,a_2\n0,1,2,3\n", ("column_1", "a", "a_3", "a_2"), 1),
        ('"a\nb",c\n1,2\n', ("a b", "c"), 1),
    ],
)
def test_header_detection(read_content, text, names, row_count):
    input_table = read_content(text)
    assert (input_table.column_names, input_table.row_count) == (names, row_count)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("header", [[], ["a,b,c"], ["Title", "", "a,b,c"]])
@pytest.mark.parametrize("row", [0, 299])
@pytest.mark.parametrize("malformed_row", ["1", "1,2", "1,2,3,4"])
def test_wrong_row_width_is_rejected_with_line_number(read_content, delimiter, header, row, malformed_row):
    rows = ["1.5,2.5,3.5"] * 300
    rows[row] = malformed_row
    with pytest.raises(
        InvalidArgument, match=rf"line {len(header) + row + 1} has {malformed_row.count(',') + 1} value"
    ):
        read_content("\n".join(header + rows).replace(",", delimiter))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 values"),
        ("a,b,c\n1,2,3\n1,2\n3,4\n", "line 3 has 2 values"),
        ("a,b,c\nx,y\nz,w\n", "line 2 has 2 values"),
        ("grass\ngrass,1,2\nsky,3,4\n", "line 1 has 1 value"),
        ("x,y\nx,y,z\nx,w,z\nv,w,z\n", "line 1 has 2 values"),
        ('a,b\n1,"two\nlines"\n\n3\n4,x\n', "line 5 has 1 value"),
        ('a,b\n1,x\n2,"y\n3,z\n4,x\n', "line 3 opens a quotation mark"),
        ("x\n1,5\n2,5\n", "line 2 has 2 values.*--decimal"),
        ("a,b\nmm,g\n1,2\n3,4\n", "line 2, column 'a': 'mm' is not a number"),
        ("a\tb\n1,250\t1\n2,500\t2\n", "line 2, column 'a': '1,250' may have a decimal separator"),
        (
            "a\tb\n1.250\t1\n980\t2\n2.500\t2\n7.125\t2\n",
            "line 2, column 'a': '1.250' may have a decimal separator",
        ),
        ("kind,a\nx,1\ny,2\nTotal,3\n", "line 4, column 'kind': 'Total' marks a row of totals"),
    ],
)
def test_ambiguous_input_is_rejected(read_content, text, message):
    with pytest.raises(InvalidArgument, match=message):
        read_content(text).select()


def test_row_locations_are_file_line_numbers(read_content):
    input_table = read_content('a,b\n1,"two\nlines"\n\n,\n2,x\n')
    assert [input_table.locate_row(row) for row in range(input_table.row_count)] == ["line 2", "line 6"]


@pytest.mark.parametrize(
    ("name", "options", "exclusion_reasons"),
    [
        ("Wholesale customers data.csv", {}, {"Customer ID": "an id"}),
        ("column_2C.dat", {"sep": r"\s+", "header": None}, {}),
        ("data_banknote_authentication.txt", {}, {}),
        ("penguins.csv", {}, {"year": "a date"}),
        ("seeds_dataset.txt", {"sep": r"\s+", "header": None}, {}),
        ("winequality-red.csv", {"sep": ";"}, {}),
        ("yeast.data", {"sep": r"\s+", "header": None}, {"column_1": "an id"}),
        ("column_2C_weka.arff", {"comment": "@", "header": None}, {}),
        ("vote.arff", {"skiprows": 213, "comment": "%", "header": None, "na_values": "?"}, {}),
    ],
)
def test_public_files_match_pandas_with_explicit_options(name, options, exclusion_reasons):
    path = public_data.get_path(f"as-found/{name}")
    input_table, frame = read(str(path)), pd.read_csv(path, **options)
    selection = input_table.select()
    assert selection.exclusion_reasons == exclusion_reasons
    feature_columns = [
        frame.iloc[:, index]
        for index, name in enumerate(input_table.column_names)
        if name not in exclusion_reasons
    ]
    expected = [
        column if column.dtype.kind in "if" else np.where(column.isna(), np.nan, column.factorize()[0])
        for column in feature_columns
    ]
    np.testing.assert_array_equal(selection.table.values, np.column_stack(expected))


@pytest.mark.parametrize("header", ["REGION-CENTROID-COL", "CLASS,REGION-CENTROID-COL"])
def test_truncated_public_file_is_rejected(read_content, header):
    text = public_data.get_path("as-found/segmentation_two_truncated_rows.test").read_text()
    with pytest.raises(InvalidArgument, match="line 17 has 12 values"):
        read_content(text.replace("REGION-CENTROID-COL", header))


@pytest.mark.parametrize(
    "text",
    [
        ",x,y\n0,1.5,2\n1,2.5,7\n0,3.5,4\n",  # the index of concatenated data frames
        ",0,1\n0,1.5,2\n1,2.5,7\n2,3.5,4\n",
        '"x" "y"\n"46" 1.5 2\n"21" 2.5 7\n"32" 3.5 4\n',  # R's write.table
        "x,y\nnorth,1.5,2\nsouth,2.5,7\nnorth,3.5,4\n",
    ],
)
def test_unnamed_index_is_not_a_feature(read_content, text):
    selection = read_content(text).select()
    assert selection.table.values.tolist() == [[1.5, 2], [2.5, 7], [3.5, 4]]
    assert selection.exclusion_reasons == {"column_1": "an id"}


@pytest.mark.parametrize("header", ["mass\n", "body mass\n", ""])
def test_single_column_with_unit_is_not_split_at_spaces(read_content, header):
    assert read_content(header + "30 kg\n5.5 kg\n12 kg\n").select().table.values.tolist() == [
        [30],
        [5.5],
        [12],
    ]


def test_currency_symbol_is_the_unit_of_its_column(read_content):
    table = read_content("price,x\n12.5,1\n$.25,1\n($7.5),1\n$8.5,1\n").select().table
    assert (table.columns[0].unit, table.values[:, 0].tolist()) == ("$", [12.5, 0.25, -7.5, 8.5])
