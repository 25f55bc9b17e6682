"""Coerces a new table to a model's schema: its columns, types, units and category codes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.tables.cells import CellColumn, NumberFormat, create_object_array
from covey.tables.coercion import accepts_unit, coerce_column, create_type_error, describe_model_type
from covey.tables.column_parsing import ColumnParser
from covey.tables.table import EXCLUDED_KINDS, Column, ColumnKind, Table, is_named
from covey.tables.typed_columns import TypedColumn, get_vector_name
from covey_service.preprocessing.cell_validation import validate_category_codes
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Floats
from covey_service.runtime.validation import require

_MAX_LISTED_COLUMNS = 10
_UNNAMED = Column("")
# A model's decimal comma is the default, and a cell that contradicts it must be unambiguous.
_DECIMAL_COMMA = NumberFormat(",", is_certain=False)


def is_matched_by_name(columns: Sequence[Column], model_columns: Sequence[Column]) -> bool:
    """Whether both have names. A column that the model does not use may lack one."""
    return bool(columns) and is_named(model_columns) and any(column.name for column in columns)


def align_table(table: Table, model_columns: tuple[Column, ...], width: int) -> Table:
    """Return `table` with the model's `width` columns, matched by name if both have names, else by index.

    Unseen categories get the codes after the known ones.
    """
    values, columns = table.values, table.columns
    if not columns and values.shape[1] == width and not _has_discrete_column(model_columns):
        return Table(values, model_columns) if model_columns else table
    if is_matched_by_name(columns, model_columns):
        if [column.name for column in columns] != [column.name for column in model_columns]:
            order = _find_column_indices(table, model_columns)
            values, columns = values.take(order, axis=1), tuple(columns[index] for index in order)
    elif values.shape[1] != width:
        raise InvalidArgument(
            f"the table has {values.shape[1]} columns, but the model was fitted on {width}",
            reason=Reason.SCHEMA_MISMATCH,
        )
    columns, aligned_columns = columns or (_UNNAMED,) * width, list(model_columns or (_UNNAMED,) * width)
    indices = _find_mismatches(columns, aligned_columns)
    if not indices:
        return Table(values, model_columns)
    parses_text = any(
        columns[index].categories and not aligned_columns[index].categories for index in indices
    )
    values = values.astype(np.float64 if parses_text else values.dtype)
    for index in indices:
        aligned_columns[index], values[:, index] = _coerce_cells(
            values[:, index], columns[index], aligned_columns[index], index
        )
    return Table(values, model_columns and tuple(aligned_columns))


def align_centers(centers: Table, encoding: Encoding) -> Floats:
    """Return (center_count, feature_count) unscaled centers, given with a table's columns or its features."""
    values, names = centers.values, {column.name for column in centers.columns}
    try:
        require(len(centers.columns) == values.shape[1], "center_columns must have one entry for each column")
        for index in (index for index, column in enumerate(centers.columns) if column.categories):
            validate_category_codes(centers, index)
        features = tuple(map(Column, encoding.get_feature_names()))
        if encoding.is_one_hot and features and names.issuperset(feature.name for feature in features):
            return align_table(centers, features, len(features)).values
        # A center's flag is a mean, so it need not be 0 or 1.
        columns = tuple(replace(column, kind=None) for column in encoding.columns)
        return encoding.expand_categories(align_table(centers, columns, encoding.width).values)
    except InvalidArgument as error:
        message = f"the initial centers do not match the table: {error}"
        raise InvalidArgument(message, reason=error.reason, parameter="init", column=error.column) from None


def _find_column_indices(table: Table, model_columns: Sequence[Column]) -> list[int]:
    """Return the index in `table` of each of `model_columns`."""
    indices = {column.name: index for index, column in enumerate(table.columns)}
    if len(indices) < len(table.columns):
        name_counts = Counter(column.name for column in table.columns)
        if name := next((column.name for column in model_columns if name_counts[column.name] > 1), None):
            raise InvalidArgument(f"two columns are named {name!r}", column=name)
    if any(column.kind is ColumnKind.VECTOR for column in (*table.columns, *model_columns)):
        indices = _match_vectors(table, model_columns, indices) | indices
    if absent := [column.name for column in model_columns if column.name not in indices]:
        names = ", ".join(map(repr, absent[:_MAX_LISTED_COLUMNS]))
        raise InvalidArgument(
            f"the table lacks the model's column {names}", reason=Reason.SCHEMA_MISMATCH, column=absent[0]
        )
    return [indices[column.name] for column in model_columns]


def _match_vectors(table: Table, model_columns: Sequence[Column], indices: dict[str, int]) -> dict[str, int]:
    """Raise if a vector's length is not the model's. Return the index of each element of a null vector."""

    def count_elements(columns: Sequence[Column]) -> Counter[str]:
        return Counter(get_vector_name(column.name) for column in columns if column.kind is ColumnKind.VECTOR)

    lengths, model_lengths, null_indices = count_elements(table.columns), count_elements(model_columns), {}
    for model_column in model_columns:
        name = (
            get_vector_name(model_column.name)
            if model_column.kind is ColumnKind.VECTOR
            else model_column.name
        )
        length, model_length = lengths[name], model_lengths[name]
        if length and length != model_length:
            actual_type = f"vectors of length {length}"
        elif model_length and model_column.name not in indices and name in indices:
            column = table.columns[indices[name]]
            if column.kind not in EXCLUDED_KINDS and np.isnan(table.values[:, indices[name]]).all():
                null_indices[model_column.name] = indices[name]
                continue
            actual_type = column.describe_type()
        else:
            continue
        expected_type = f"vectors of length {model_length}" if model_length else model_column.describe_type()
        raise create_type_error(name, actual_type, expected_type)
    return null_indices


def _has_discrete_column(columns: Sequence[Column]) -> bool:
    flag = ColumnKind.FLAG
    return bool(columns) and bool([column for column in columns if column.categories or column.kind is flag])


def _find_mismatches(columns: Sequence[Column], model_columns: Sequence[Column]) -> list[int]:
    """Return the indices of the columns whose cells must be checked or converted."""
    flag = ColumnKind.FLAG  # an enum member lookup is slow
    return [
        index
        for index, column in enumerate(columns)
        if column.categories != (model_column := model_columns[index]).categories
        or column.kind in EXCLUDED_KINDS
        or (column.unit and column.unit != model_column.unit)
        or (model_column.kind is flag and column.kind is not flag)
    ]


def _coerce_cells(cells: Floats, column: Column, model_column: Column, index: int) -> TypedColumn:
    name = model_column.name or column.name
    is_unit_valid = not column.unit or (
        not model_column.categories and accepts_unit(model_column, column.unit)
    )
    if column.kind in EXCLUDED_KINDS or not is_unit_valid:
        expected_type = describe_model_type(model_column, column.unit)
        raise create_type_error(name or index, column.describe_type(), expected_type)
    if not column.categories:
        return coerce_column(ColumnParser(CellColumn(name, cells), index), model_column)
    codes = np.where(np.isnan(cells), -1, cells).astype(np.intp)
    model_codes = {category: code for code, category in enumerate(model_column.categories)}
    if all(category in model_codes for category in column.categories):  # the usual case needs no parsing
        return TypedColumn(model_column, np.array([*map(model_codes.get, column.categories), np.nan])[codes])
    number_format = _DECIMAL_COMMA if model_column.has_decimal_comma else None
    text_column = CellColumn(name, create_object_array(column.categories), None, number_format, codes=codes)
    return coerce_column(ColumnParser(text_column, index), model_column)
