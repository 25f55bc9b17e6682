"""Writes the input table with added columns, as CSV, TSV, Parquet or xlsx."""

import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from covey.errors import InvalidArgument
from covey.tables.cell_parsing import FORMULA_PREFIX
from covey.type_aliases import NumpyArray
from covey_service.cli.files.cell_grid import CellGrid, find_unused_name, quote_literal
from covey_service.cli.files.records import build_number_sql

_SIGNED_NUMBER = r" *[+-][$€£]?[.,]?\d[\d.,' ]*([eE][+-]?\d+)?%? *"
_EXCEL_MAX_ROWS, _EXCEL_MAX_COLUMNS, _EXCEL_MAX_DIGITS = 2**20, 2**14, 15
_FORMAT_ADVICE = "write .csv or .parquet"


@dataclass(frozen=True)
class _OutputTable:
    """The view `cells` of `grid`, joined by position with `added_arrays` in the view `added`."""

    grid: CellGrid
    column_names: list[str]
    added_arrays: list[NumpyArray]

    @property
    def input_aliases(self) -> list[str]:
        return [f"c{index}" for index in range(len(self.grid.columns))]

    @property
    def added_aliases(self) -> list[str]:
        return [f"a{index}" for index in range(len(self.added_arrays))]

    @property
    def added_expressions(self) -> list[str]:
        """An object array holds text or None. DuckDB would infer another type if it has only None."""
        return [
            f"{alias}::VARCHAR" if array.dtype == object else alias
            for alias, array in zip(self.added_aliases, self.added_arrays)
        ]

    def build_query(self, expressions: list[str]) -> str:
        source = "cells POSITIONAL JOIN added" if self.added_arrays else "cells"
        return f"SELECT {', '.join(expressions)} FROM {source}"

    def build_typed_expressions(self) -> list[str]:
        """Return SQL for every column, with text cast to numbers where lossless: not 007 or a 20-digit id."""
        grid, expressions, number_formats = self.grid, self.input_aliases, {}
        for index, cells in enumerate(grid.columns):
            if cells.number_format:  # a typed format needs no apostrophe before a formula
                escape = quote_literal(f"^'({FORMULA_PREFIX})")
                expressions[index] = rf"regexp_replace(c{index}, {escape}, '\1')"
                if cells.values.dtype.kind == "f":
                    number_formats[index] = cells.number_format
        if not number_formats:
            return expressions + self.added_expressions
        loss_checks = [
            rf"bool_or(regexp_full_match(c{column}, ' *[+-]?(0\d+|\d{{{_EXCEL_MAX_DIGITS + 1},}}) *|.*_.*'))"
            for column in number_formats
        ]
        for column, is_lossy in zip(number_formats, grid.workspace.fetch_columns(loss_checks)):
            if not np.ma.filled(is_lossy, False)[0]:
                number = f"nullif({build_number_sql(column, number_formats[column])}, 'nan'::DOUBLE)"
                values = grid.columns[column].values
                is_integral = not np.any((np.abs(values) >= 2**53) | (values > np.floor(values)))
                expressions[column] = f"{number}::BIGINT" if is_integral else number
        return expressions + self.added_expressions


def _escape_formula(expression: str) -> str:
    """Return SQL that prefixes an apostrophe to text that a spreadsheet would evaluate."""
    text = f"{expression}::VARCHAR"
    is_formula = f"regexp_matches({text}, {quote_literal('^' + FORMULA_PREFIX)})"
    is_number = f"regexp_full_match({text}, {quote_literal(_SIGNED_NUMBER)})"
    return f"CASE WHEN {is_formula} AND NOT {is_number} THEN '''' || {text} ELSE {text} END"


def _write_delimited(table: _OutputTable, path: Path, delimiter: str) -> None:
    grid = table.grid
    if delimiter == "," and grid.delimiter == ";":  # the spreadsheet that saved semicolons expects them
        delimiter = ";"
    number_format = grid.columns[0].number_format
    separator = number_format.decimal_separator if number_format else "."
    added_expressions = [
        f"replace({alias}::VARCHAR, '.', '{separator}')" if array.dtype.kind == "f" else alias
        for alias, array in zip(table.added_aliases, table.added_arrays)
    ]
    # The header is written as a row, since DuckDB would rename columns that differ only in letter case.
    header = ", ".join(_escape_formula(quote_literal(name)) for name in table.column_names)
    query = table.build_query([*map(_escape_formula, [*table.input_aliases, *added_expressions])])
    grid.workspace.database.execute(
        f"COPY (SELECT {header} UNION ALL {query}) TO {quote_literal(path)} "
        f"(FORMAT csv, HEADER false, DELIMITER {quote_literal(delimiter)})"
    )


def _write_parquet(table: _OutputTable, path: Path) -> None:
    identifiers = ('"' + name.replace('"', '""') + '"' for name in table.column_names)
    expressions = table.build_typed_expressions()
    query = table.build_query([f"{sql} AS {identifier}" for sql, identifier in zip(expressions, identifiers)])
    table.grid.workspace.database.execute(f"COPY ({query}) TO {quote_literal(path)} (FORMAT parquet)")


def _is_excel_number(value: object) -> bool:
    """Whether a worksheet can store `value` as a number without changing it."""
    if isinstance(value, int):
        return len(str(abs(value))) <= _EXCEL_MAX_DIGITS
    return isinstance(value, float | Decimal) and math.isfinite(value)


def _write_workbook(table: _OutputTable, path: Path) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    grid = table.grid
    if grid.columns[0].row_count >= _EXCEL_MAX_ROWS or len(table.column_names) > _EXCEL_MAX_COLUMNS:
        raise InvalidArgument(
            f"a worksheet holds {_EXCEL_MAX_ROWS - 1:,} rows of {_EXCEL_MAX_COLUMNS:,} columns; "
            f"{_FORMAT_ADVICE}"
        )
    expressions = table.build_typed_expressions()
    for index, input_column in enumerate(grid.columns):
        if input_column.values.dtype.kind not in "iuf":
            expressions[index] += "::VARCHAR"
    result = grid.workspace.database.execute(table.build_query(expressions))
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for row, values in enumerate([table.column_names, *result.fetchall()]):
            for column, value in enumerate(values):
                # A cell written by write_string is never a formula, whatever its first character.
                if _is_excel_number(value):
                    sheet.write_number(row, column, value)
                elif value is not None and sheet.write_string(row, column, str(value)):
                    name = table.column_names[column]
                    raise InvalidArgument(f"a cell of {name!r} is too long for a worksheet; {_FORMAT_ADVICE}")


WRITERS: dict[str, Callable[[_OutputTable, Path], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def _merge_column_names(input_names: list[str], added_names: list[str]) -> list[str]:
    """Return both lists joined. An input name that collides with an added one gets the suffix _input."""
    reserved_names, used_names = {name.casefold() for name in added_names}, {*input_names, *added_names}
    return [
        find_unused_name(f"{name}_input", used_names) if name.casefold() in reserved_names else name
        for name in input_names
    ] + added_names


def write_grid(grid: CellGrid, path: str, added_columns: Mapping[str, NumpyArray]) -> None:
    """Atomically write `grid` and `added_columns`, each of shape (row_count,), to `path`."""
    target_path = Path(path).resolve()
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InvalidArgument(f"cannot write {path}: its name must end in one of {', '.join(WRITERS)}")
    row_count, input_names = grid.columns[0].row_count, [column.name for column in grid.columns]
    for name, array in added_columns.items():
        if array.shape != (row_count,):
            message = f"the column {name!r} has shape {array.shape}, for {row_count} rows"
            raise InvalidArgument(message, column=name)
    arrays = [
        np.ascontiguousarray(array, np.int8 if array.dtype == bool else None)
        for array in added_columns.values()
    ]
    table = _OutputTable(grid, _merge_column_names(input_names, list(added_columns)), arrays)
    if arrays:
        grid.workspace.database.register("added", dict(zip(table.added_aliases, arrays)))
    try:
        # The temporary file is on the target's file system, so that the rename is atomic.
        with tempfile.TemporaryDirectory(prefix=".covey-", dir=target_path.parent) as directory:
            temporary_path = Path(directory) / "output"
            writer(table, temporary_path)
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            temporary_path.replace(target_path)
    except OSError as error:
        raise InvalidArgument(f"cannot write {path}: {error.strerror}") from error
    except (InvalidArgument, duckdb.Error) as error:
        raise InvalidArgument(f"cannot write {path}: {str(error).splitlines()[0]}") from error
