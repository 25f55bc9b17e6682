"""Decides the type of a feature column, and assembles typed columns into a `Table`."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.categories import encode_categories
from covey.tables.cell_parsing import parse_flags
from covey.tables.cells import FloatColumn
from covey.tables.column_parsing import ColumnParser
from covey.tables.table import EXCLUDED_KINDS, Column, ColumnKind, Table

Result = TypeVar("Result")

_BLOCK_CELLS = 2**17
_HEAD_ROWS = 32


class TypedColumn(NamedTuple):
    """One column of a `Table`."""

    column: Column
    values: FloatColumn


def infer_columns(parser: ColumnParser) -> list[TypedColumn]:
    """Return the features of a column that is not excluded: one, or one for each element of a vector."""
    is_declared = parser.column.declared_type == "category"
    if parser.is_vector and not (is_declared and parser.is_typed):
        return split_vectors(parser)
    if is_declared or not (parser.is_flag or parser.is_numeric):
        codes, categories = encode_categories(parser)
        return [TypedColumn(Column(parser.name, categories, kind=ColumnKind.CATEGORY), codes)]
    if parser.is_flag and not parser.is_parsed:
        flags = parser.expand_numbers(parse_flags(parser.value_counts))
        is_digits = len(parser.quantities) == len(parser.value_counts)
        return [TypedColumn(Column(parser.name, kind=None if is_digits else ColumnKind.FLAG), flags)]
    numbers = parser.validate_precision(parser.numbers)
    # A column of only 0 and 1 may be a flag or a count, so Predict accepts either.
    kind = ColumnKind.FLAG if parser.is_flag else None if is_binary(numbers) else ColumnKind.NUMERIC
    return [TypedColumn(Column(parser.name, (), parser.unit, kind, parser.has_decimal_comma), numbers)]


def is_binary(numbers: FloatColumn) -> bool:
    """Whether each of `numbers` is 0, 1 or missing. The first rows usually save a full scan."""
    return all(np.all((part == 0) | (part == 1) | np.isnan(part)) for part in (numbers[:_HEAD_ROWS], numbers))


def split_vectors(parser: ColumnParser) -> list[TypedColumn]:
    """Return a column named "name[index]" for each element of a vector column."""
    return [
        TypedColumn(Column(parser.name and f"{parser.name}[{index}]", kind=ColumnKind.VECTOR), elements)
        for index, elements in enumerate(parser.vectors.T)
    ]


def get_vector_name(element_name: str) -> str:
    """Return "name" for "name[3]", and any other `element_name` unchanged."""
    return element_name.rpartition("[")[0] if element_name.endswith("]") else element_name


def create_placeholder(parser: ColumnParser, kind: ColumnKind) -> TypedColumn:
    """Return a column of one of `EXCLUDED_KINDS`, whose cells are not transmitted."""
    return TypedColumn(Column(parser.name, kind=kind), np.full(parser.column.row_count, np.nan, np.float32))


def require_unique_names(names: Sequence[str]) -> None:
    """Raise if a name that is not empty occurs twice."""
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InvalidArgument(f"two columns are named {name!r}", column=name)


def assemble_table(typed_columns: Sequence[TypedColumn]) -> Table:
    """Return the columns as one C-contiguous matrix, which is float32 only if they all are."""
    if not typed_columns:
        raise InvalidArgument("data has no columns")
    columns, arrays = zip(*typed_columns)
    row_count = len(arrays[0])
    for column, array in typed_columns:
        if len(array) != row_count:
            message = f"column {column.name!r} has {len(array)} rows, but the first has {row_count}"
            raise InvalidArgument(message, column=column.name)
    if not any(
        column.name or column.categories or column.unit or column.kind in EXCLUDED_KINDS for column in columns
    ):
        columns = ()
    if row_count * len(arrays) <= _BLOCK_CELLS:
        return Table(np.ascontiguousarray(np.array(arrays).T), columns)
    values = np.empty((row_count, len(arrays)), np.result_type(*{array.dtype for array in arrays}))

    def fill_block(rows: slice) -> None:
        np.stack([array[rows] for array in arrays], axis=1, out=values[rows])

    map_row_blocks(fill_block, *values.shape)
    return Table(values, columns)


def map_row_blocks(function: Callable[[slice], Result], row_count: int, column_count: int) -> list[Result]:
    """Apply `function` to blocks of rows that each fit in cache."""
    block_rows = max(256, _BLOCK_CELLS // max(column_count, 1))
    blocks = [slice(start, start + block_rows) for start in range(0, row_count, block_rows)]
    if len(blocks) <= 1:
        return [*map(function, blocks)]
    with ThreadPoolExecutor(2) as pool:  # a copy is memory-bound, so more threads gain nothing
        return [*pool.map(function, blocks)]
