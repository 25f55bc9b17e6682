"""Finds a table's header and first row.

DuckDB's sniffer does not decide these: it skips a truncated row as a title, and reads numeric names as a row.
"""

import re
from collections import Counter
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.cell_parsing import is_date, is_number, is_text
from covey_service.cli.read_options import ReadOptions

HEAD_CELLS = 2000  # limits the sample of a wide table
_SAMPLE_ROWS = 20  # the rows that determine which columns are numeric
_COMMENT, _UNDERLINE = re.compile(r"\s*((#+|%|//|;;+)(\s|$)|```)"), re.compile("[-= ]{2,}")


class TextRecord(NamedTuple):
    line_number: int  # of its first line, from 1
    cells: list[str]


def is_comment(cells: list[str]) -> bool:
    """Whether `cells` are a comment, a code fence, or the dashes that underline a header."""
    return bool(_COMMENT.match(cells[0]) or _UNDERLINE.fullmatch("".join(cells)))


def _count_names(record: TextRecord) -> int:
    """Count the nonblank cells. The first always counts, since a data frame's index has no name."""
    return 1 + sum(bool(cell.strip()) for cell in record.cells[1:])


def _is_header(rows: list[TextRecord], numeric_columns: list[int], prefix: str) -> bool:
    """Whether `rows[0]`, whose cells have the types of their columns, holds names."""
    (line_number, names), rows = rows[0], rows[: 5 + HEAD_CELLS // len(rows[0].cells)]
    if not numeric_columns:  # names do not recur in their columns
        recurs = [any(row.cells[index] == name for row in rows[1:]) for index, name in enumerate(names)]
        return 2 * sum(recurs) <= len(names) and not any(map(is_date, names))
    if not (columns := [column for column in numeric_columns if is_number(names[column])]) or len(rows) < 3:
        return False
    texts = [row.cells[column].strip().replace(",", ".") for row in rows for column in columns]
    values = np.array([text if re.fullmatch(r"-?\d*\.?\d+", text) else "nan" for text in texts], float)
    values = values.reshape(len(rows), -1)
    steps, is_integer, has_label = np.diff(values), (values % 1 == 0).all(axis=1), 0 not in columns
    is_years = is_integer & (abs(values - 2000) < 200).all(axis=1)
    # Numbers may be names if they are evenly spaced as in no other row, or ordered and outlying.
    is_axis = ((steps != 0) & np.isclose(steps, steps[:, :1])).all(axis=1)
    is_axis &= len(columns) > 2 or (values[:, :2] == [0, 1]).all(axis=1)
    low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
    is_distant = has_label and np.mean(abs(values[0] - (low + high) / 2) > high - low) > 0.5
    if is_years[0] and not is_years[1:].any() and len(columns) + has_label > 1:
        return True
    if is_axis[0] and not is_axis[1:].any():
        is_unlikely_row = is_distant or (len(columns) > 3 and values.size > 40)
        if is_unlikely_row or not names[0].strip() or (is_integer[0] and not is_integer[1:].any()):
            return True
    elif not (is_distant and len(rows) > 10 and abs(np.sign(steps[0]).sum()) == len(columns) - 1 > 0):
        return False
    message = f"{prefix} {line_number} may hold names or values; add --header or --no-header"
    raise InvalidArgument(message, parameter="header")


def _align_header(names: list[str], rows: list[TextRecord]) -> list[str]:
    """Account for a trailing delimiter, and for R's row names, which have no name."""
    width, labels = len(rows[0].cells), [cells[0].strip() for _, cells in rows]
    if len(names) != width - 1 or not any(cells[-1].strip() for _, cells in rows):
        return names if "".join(names[width:]).strip() else names[:width]
    is_serial = all(map(str.isdecimal, labels)) and len(set(labels)) == len(rows)
    # "x" above "1,5" may be one column with decimal commas.
    has_row_names = is_text(labels[-1]) or (is_serial and (width > 2 or labels[:3] == ["1", "2", "3"]))
    return ["", *names] if has_row_names else names


def _find_commented_names(cells: list[str], width: int) -> list[str]:
    """Return the names in a comment such as NumPy's "# x y", or else blank ones."""
    names = cells[1:] if cells[0] == "#" and len(cells) > width else [cells[0].removeprefix("# "), *cells[1:]]
    is_header = is_comment(cells) and len(names) == width > 1 and all(map(is_text, names))
    return names if is_header else [""] * width


def detect_layout(head: list[TextRecord], options: ReadOptions, prefix: str) -> tuple[list[str], int]:
    """Return the names and the first row's line, from the first records. `prefix` is such as "line"."""
    if not (records := [record for record in head if not is_comment(record.cells)]):
        raise InvalidArgument("the file holds only comments" if head else "the file is empty")
    width = Counter(sorted((len(cells) for _, cells in records), reverse=True)).most_common(1)[0][0]
    rows = [record for record in records if len(record.cells) == width]
    sample, allows_titles = rows[len(rows) // 2 :][-_SAMPLE_ROWS:], options.skip_rows is None
    name_count = sorted(map(_count_names, sample))[len(sample) // 2]
    numeric_columns = [
        column
        for column, cells in enumerate(zip(*(cells for _, cells in sample)))
        if any(map(is_number, cells)) and 2 * sum(map(is_text, cells)) <= len(cells)
    ]

    def is_label(record: TextRecord) -> bool:
        """Whether `record` is text, and so cannot be a row, not even a truncated one."""
        if len(cells := record.cells) == width:
            cells = [cells[column] for column in numeric_columns]
        elif cells[0] and any(row.cells[0] == cells[0] for row in rows):
            return False
        return sum(map(is_text, cells)) > sum(map(is_number, cells))

    # The header is the fullest label above the first complete row (of equals, the last one after a blank
    # line), or else that row itself.
    min_count = name_count if numeric_columns else (name_count + 1) / 2
    rows = list(dropwhile(lambda row: _count_names(row) < min_count or is_label(row), rows)) or rows
    labels = [record for record in records[: records.index(rows[0])] if is_label(record)]
    headers = [record for record in labels if 2 * _count_names(record) >= name_count]
    next_lines = {line_number + 1 for line_number, _ in head}
    headers.sort(key=lambda record: 0 if record.line_number in next_lines else -record.line_number)
    headers.sort(key=lambda record: (-min(_count_names(record), name_count), len(record.cells) != width))
    if not allows_titles and rows[0] != records[0]:
        headers, labels = records[:1] if options.header or records[0] in labels else [], []
    elif options.header is not False and not (headers and (numeric_columns or len(headers[0].cells) > width)):
        headers = rows if options.header or _is_header(rows, numeric_columns, prefix) else headers
    if headers and options.header is not False:
        lines_below = (line_number for line_number, _ in records if line_number > headers[0].line_number)
        return _align_header(headers[0].cells, rows), next(lines_below, head[-1].line_number + 1)
    start = next(record for record in records if record in headers or record not in labels)
    comment = head[head.index(start) - 1].cells if start != head[0] and options.header is None else [""]
    return _find_commented_names(comment, width), start.line_number
