"""Converts the SDK's `data` to a `Table`: with inferred types for a fit, or untyped for a stored model."""

import functools
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeGuard

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.tables.cells import CellType, convert_to_floats, exceeds_exact_range, is_masked
from covey.tables.column_parsing import MAX_INTEGER_CODES, ColumnParser
from covey.tables.column_roles import find_conclusive_exclusion, is_numeric_key
from covey.tables.containers import read_columns, require_matrix
from covey.tables.table import Column, ColumnKind, Table
from covey.tables.typed_columns import (
    TypedColumn,
    assemble_table,
    create_placeholder,
    get_vector_name,
    infer_columns,
    map_row_blocks,
    require_unique_names,
    split_vectors,
)
from covey.type_aliases import NumpyArray, TableLike

# A text column beyond either bound is too large to send unless the model is known to use it.
_MAX_OPTIONAL_TEXTS, _MAX_OPTIONAL_CHARACTERS = 1000, 2**16
_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
_ADVICE = {
    ColumnKind.IDENTIFIER: "leave it out, or give it a categorical type",
    ColumnKind.DATE: "leave it out, or convert it to numbers",
    ColumnKind.UNSUPPORTED: "convert it or leave it out",
}


def is_float_matrix(data: object) -> TypeGuard[NumpyArray]:
    """Whether `data` needs no conversion."""
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype in _FLOAT_DTYPES


def convert_table(data: TableLike | Table) -> Table:
    """Return `data` with each column's type inferred. A column that cannot be a feature is an error."""
    if is_float_matrix(data):
        return Table(data)
    if isinstance(data, Table):
        if is_float_matrix(data.values):
            return data
        require_matrix(values := np.asanyarray(data.values))
        return Table(convert_to_floats(values), data.columns)
    if (table := _convert_matrix(data)) is not None:
        return table
    typed_columns = []
    for parser in _create_parsers(data, None):
        _require_feature(parser)
        typed_columns += infer_columns(parser)
    require_unique_names([column.name for column, _ in typed_columns])
    return assemble_table(typed_columns)


def convert_untyped_table(
    data: TableLike, required_names: Collection[str] = (), has_all_names: bool = False
) -> Table:
    """Return `data` for the server to convert to a model's types: text is not interpreted.

    `required_names` are columns that the model uses, and `has_all_names` says that it uses no others. Any
    other large text column is withheld: it becomes a placeholder of the kind IDENTIFIER.
    """
    if (table := _convert_matrix(data)) is not None:
        return table
    names = {*required_names, *map(get_vector_name, required_names)}
    typed_columns = []
    for parser in _create_parsers(data, names.__contains__ if has_all_names else None):
        typed_columns += convert_untyped_column(parser, is_required=not parser.name or parser.name in names)
    return assemble_table(typed_columns)


def convert_untyped_column(parser: ColumnParser, is_required: bool) -> list[TypedColumn]:
    """Convert one column for `convert_untyped_table`. It never raises, since the model may not use it."""
    if parser.cell_type is CellType.DATE:
        return [create_placeholder(parser, ColumnKind.DATE)]
    try:
        if parser.is_parsed and not parser.may_be_rounded(numbers := parser.numbers):
            kind = ColumnKind.FLAG if parser.cell_type is CellType.BOOLEAN else None
            return [TypedColumn(_create_column(parser.name, kind), numbers)]
        if parser.is_vector and parser.column.declared_type != "category":
            return split_vectors(parser)
    except InvalidArgument:
        pass  # the server reports it if the model uses the column
    if parser.cell_type in (CellType.LIST, CellType.OTHER):
        return [create_placeholder(parser, ColumnKind.UNSUPPORTED)]
    texts = parser.raw_texts
    is_large = len(texts) > _MAX_OPTIONAL_TEXTS or sum(map(len, texts)) > _MAX_OPTIONAL_CHARACTERS
    if is_large and not is_required:
        return [create_placeholder(parser, ColumnKind.IDENTIFIER)]
    # The server limits the number of categories, and does not know a file's decimal separator.
    if is_large or parser.column.number_format:
        with suppress(InvalidArgument):
            if not any(text[:1] == "0" and text[1:2].isdecimal() for text in parser.sample_texts):
                numbers = parser.validate_precision(parser.numbers)
                return [TypedColumn(Column(parser.name, unit=parser.unit), numbers)]
    codes = {text: float(code) for code, text in enumerate(dict.fromkeys(texts))}
    return [
        TypedColumn(
            Column(parser.name, tuple(codes)), parser.expand_to_rows([*map(codes.__getitem__, texts)])
        )
    ]


@functools.lru_cache(4096)
def _create_column(name: str, kind: ColumnKind | None) -> Column:
    """Cached, because every Predict repeats the same columns."""
    return Column(name, kind=kind)


def _create_parsers(data: TableLike, is_needed: Callable[[str], bool] | None) -> list[ColumnParser]:
    return [ColumnParser(column, index) for index, column in enumerate(read_columns(data, is_needed))]


def _convert_matrix(data: TableLike) -> Table | None:
    """Return a numeric matrix, which is not copied if it holds floats. None if `data` is anything else."""
    if isinstance(data, np.ndarray):
        values = data
    elif (
        isinstance(data, (list, tuple)) and data and not isinstance(data[0], dict) and not is_masked(data[0])
    ):
        try:
            values = np.array(data)
        except ValueError:
            return None
        # NumPy rounds the integers beside a float.
        if values.dtype.kind == "f" and len(values) > 1 and exceeds_exact_range(values):
            return None
    else:
        return None
    if values.dtype.kind not in "fiub":
        return None
    require_matrix(values)
    if values.dtype.kind in "iu" and values.itemsize == 8 and len(values) > 1:
        return _convert_integers(values)
    return Table(convert_to_floats(values))


def _convert_integers(values: NumpyArray) -> Table | None:
    """Return 64-bit `values` as float64, or None if they may be rounded."""
    floats = np.empty(values.shape)

    def convert_block(rows: slice) -> bool:
        floats[rows] = convert_to_floats(values[rows]) if is_masked(values) else values[rows]
        return exceeds_exact_range(floats[rows])

    return None if any(map_row_blocks(convert_block, *values.shape)) else Table(floats)


def _require_feature(parser: ColumnParser) -> None:
    """Raise for a column that the command line would leave out or read differently."""
    is_text = parser.cell_type is CellType.TEXT and parser.column.declared_type is None
    if exclusion := find_conclusive_exclusion(parser):
        problem = f"is not a feature ({exclusion.reason}): {_ADVICE[exclusion.kind]}"
    elif is_numeric_key(parser):
        problem = "is not a feature (an id): leave it out, or rename it if it is a quantity"
    elif not is_text or parser.is_vector or parser.is_flag or parser.is_numeric:
        return
    elif parser.is_mixed:
        problem = "mixes numbers and text: convert it, or give it a categorical type"
    elif parser.has_integer_texts and len(parser.quantities) > max(
        MAX_INTEGER_CODES, len(parser.value_counts) / 2
    ):
        problem = "holds numbers as text: convert it to numbers, or give it a categorical type"
    else:
        return
    raise InvalidArgument(f"{parser.description} {problem}", reason=Reason.INVALID_VALUE, column=parser.label)
