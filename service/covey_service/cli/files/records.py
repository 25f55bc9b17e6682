"""Builds a cell grid from text records: the lines of a CSV file or the rows of a worksheet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import duckdb
import numpy as np

from covey.errors import InvalidArgument
from covey.results.display import format_count
from covey.tables import cell_parsing
from covey.tables.cells import CellColumn, DeclaredType, NumberFormat
from covey.type_aliases import NumpyArray
from covey_service.cli.files.cell_grid import CellGrid, Workspace, make_names_unique, quote_literal
from covey_service.cli.files.layout import HEAD_CELLS, TextRecord, detect_layout, is_comment
from covey_service.cli.read_options import ReadOptions

HEAD_RECORDS = 200  # the records from which a file's dialect is detected
MAX_LINE_BYTES = 2**24
_PLAIN_NUMBER = r" *[+-]?(?!0\d)(\d+[{0}]?\d*|[{0}]\d+)([eE][+-]?\d+)? *"  # {0} is the decimal separator


def build_number_sql(column: int, number_format: NumberFormat) -> str:
    """Return SQL for a text `column` as DOUBLE: NaN for a missing value, NULL if it is not a plain number."""
    cell, has_point = f"c{column}", number_format.decimal_separator == "."
    digits = cell if has_point else f"replace(replace({cell}, '.', '!'), ',', '.')"
    missing_pattern = quote_literal("|".join(map(re.escape, sorted(cell_parsing.NUMERIC_MISSING_TOKENS))))
    is_missing = f"{cell} IS NULL OR regexp_full_match({cell}, {missing_pattern}, 'i')"
    return f"coalesce(TRY_CAST({digits} AS DOUBLE), CASE WHEN {is_missing} THEN 'nan'::DOUBLE END)"


class RecordReader:
    """`iter_records` starts anew at each call. `delimiter` is empty if the cells are not parts of a line."""

    def __init__(
        self,
        iter_records: Callable[[], Iterator[TextRecord]],
        options: ReadOptions,
        delimiter: str = "",
        location_prefix: str = "line",
    ) -> None:
        self._iter_records, self._delimiter, self._location_prefix = iter_records, delimiter, location_prefix
        head = list(islice(self._iter_nonblank(1 + (options.skip_rows or 0)), HEAD_RECORDS))
        self._header, self._first_line = detect_layout(head, options, location_prefix)
        self._sample = list(islice(self._iter_rows(), 5 + min(HEAD_RECORDS, HEAD_CELLS // len(self._header))))
        if not self._sample:
            raise InvalidArgument("the file has a header but no rows")
        sample_cells = (cell for _, cells in self._sample for cell in cells)
        separator = options.decimal or cell_parsing.detect_decimal_separator(sample_cells)
        # A worksheet's numbers are formatted with a point, so commas in its other cells prove nothing.
        is_certain = (bool(separator) or delimiter == ",") if delimiter else separator != ","
        separator, is_forced = separator or ("," if delimiter == ";" else "."), bool(options.decimal)
        self._number_format = NumberFormat(separator, is_certain or is_forced, is_forced and bool(delimiter))

    def _iter_nonblank(self, first_line: int) -> Iterator[TextRecord]:
        records = (record for record in self._iter_records() if record.line_number >= first_line)
        return (record for record in records if "".join(record.cells).strip(" "))

    def _iter_rows(self) -> Iterator[TextRecord]:
        """Yield the table's rows. One with too few or too many cells is an error."""
        width = len(self._header)
        for line_number, cells in self._iter_nonblank(self._first_line):
            if len(cells) != width:
                if is_comment(cells) or not (nonblank_cells := list(filter(str.strip, cells))):
                    continue
                if not "".join(cells[width:]).strip():  # a trailing delimiter
                    cells = cells[:width]
                elif self._delimiter == "\t" and len(nonblank_cells) == width:  # tabs that align columns
                    cells = nonblank_cells
            if len(cells) != width:
                problem = f"has {format_count(len(cells), 'value')} where the table has {width}"
                remedy = "correct it, or set --delimiter, --decimal or --skip-rows"
                raise InvalidArgument(f"{self._location_prefix} {line_number} {problem}; {remedy}")
            yield TextRecord(line_number, cells)

    def _iter_line_numbers(self, content: bytes | None, row_count: int) -> Iterator[int]:
        """Yield each row's line number. `content` is not parsed again if it has one line for each row."""
        first_line = self._sample[0].line_number
        if content and content.count(b"\r") == content.count(b"\r\n"):
            line_count = content.count(b"\n") + (not content.endswith(b"\n"))
            if line_count + 1 - first_line == row_count:
                yield from range(first_line, line_count + 1)
                return
        yield from (record.line_number for record in self._iter_rows())

    def _create_row_locator(self, content: bytes | None, row_count: int) -> Callable[[int], str]:
        """Each call resumes where the last one stopped, so that any number of calls costs one pass."""
        line_numbers: list[int] = []
        remaining = self._iter_line_numbers(content, row_count)

        def locate_row(row: int) -> str:
            line_numbers.extend(islice(remaining, max(row + 1 - len(line_numbers), 0)))
            return f"{self._location_prefix} {line_numbers[row]}"

        return locate_row

    def _build_column_sql(self, column: int) -> str:
        """DuckDB parses a column whose first cells are plain numbers, to save a Python string per cell."""
        cells, number_format = [cells[column] for _, cells in self._sample], self._number_format
        pattern = re.compile(_PLAIN_NUMBER.format(number_format.decimal_separator))
        is_plain = all(pattern.fullmatch(cell) or cell_parsing.is_missing_number(cell) for cell in cells)
        if is_plain and (number_format.is_certain or not cell_parsing.has_ambiguous_grouping(cells)):
            return build_number_sql(column, number_format)
        return f"coalesce(c{column}, '')"

    def _load_grid(
        self,
        workspace: Workspace,
        content: bytes,
        delimiter: str,
        skip_lines: int,
        file_content: bytes | None,
    ) -> CellGrid:
        """Load `content`, which is either `file_content` or the records written as CSV."""

        def read_texts(column: int) -> NumpyArray:
            return workspace.fetch_columns([f"coalesce(c{column}, '')"])[0]

        source = workspace.write_source("input", content)
        types = {f"c{column}": "VARCHAR" for column in range(len(self._header))}
        # The first character shows that most rows are not blank.
        workspace.database.execute(
            f"""CREATE OR REPLACE VIEW cells AS FROM read_csv({source}, auto_detect = false, header = false,
                skip = {skip_lines}, columns = {types}, delim = {quote_literal(delimiter)}, quote = '"',
                escape = '"', max_line_size = {MAX_LINE_BYTES}, buffer_size = {MAX_LINE_BYTES})
            WHERE CASE WHEN c0 >= '!' THEN true ELSE trim(concat({", ".join(types)}), ' ') <> '' END"""
        )
        arrays, columns = workspace.fetch_columns(map(self._build_column_sql, range(len(types)))), []
        has_index = [not name.strip() for name in self._header] == [True] + [False] * max(1, len(types) - 1)
        for column, (name, array) in enumerate(zip(make_names_unique(self._header), arrays)):
            values = array if type(array) is np.ndarray else read_texts(column)  # masked where a cast failed
            kind: DeclaredType | None = "index" if has_index and column == 0 else None
            read_source = partial(read_texts, column) if values.dtype == float else None
            columns.append(CellColumn(name, values, kind, self._number_format, read_source))
        return CellGrid(
            workspace, columns, self._create_row_locator(file_content, columns[0].row_count), self._delimiter
        )

    def read_grid(self, workspace: Workspace, content: bytes | None = None) -> CellGrid:
        """`content` is the text that holds the records, if DuckDB can split it."""
        # DuckDB may count the lines of a title differently, so it skips only a header.
        if content and (skip_lines := self._sample[0].line_number - 1) <= 1:
            with suppress(duckdb.InvalidInputException):  # `_iter_rows` repairs or reports an irregular line
                return self._load_grid(workspace, content, self._delimiter, skip_lines, content)
        # DuckDB takes the first line break as the file's, even one inside a cell, so a line precedes them.
        csv.writer(buffer := io.StringIO()).writerows(chain(["_"], (cells for _, cells in self._iter_rows())))
        return self._load_grid(workspace, buffer.getvalue().encode(), ",", 1, content)
