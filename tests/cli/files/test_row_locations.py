"""The file's line number of each row."""

import pytest

from covey_service.cli.input_data import read_input


@pytest.mark.parametrize(
    ("content", "expected_lines"),
    [
        (b"x,y\n1,a\n2,b\n3,c\n", [2, 3, 4]),
        (b"x,y\r\n1,a\r\n2,b\r\n3,c", [2, 3, 4]),
        (b"x,y\r1,a\r\r2,b\r3,c\r", [2, 4, 5]),
        (b"x,y\n1,a\n\n2,b\n3,c", [2, 4, 5]),
        (b'x,y\n1,"a\nb"\n2,b\n3,c\n', [2, 4, 5]),
        (b"Title\n\nx,y\n1,a\n2,b\n3,c\n", [4, 5, 6]),
    ],
)
def test_rows_are_located_in_any_order(tmp_path, content, expected_lines):
    (tmp_path / "table.csv").write_bytes(content)
    table = read_input(str(tmp_path / "table.csv"))
    assert [table.locate_row(row) for row in (1, 0, 2)] == [
        f"line {expected_lines[row]}" for row in (1, 0, 2)
    ]
