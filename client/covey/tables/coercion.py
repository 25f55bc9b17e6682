"""Converts new cells to the type of a model's column. The server and the command line share it."""

from dataclasses import replace

from covey.errors import InvalidArgument, Reason
from covey.tables.categories import match_categories, parse_category_values
from covey.tables.cell_parsing import parse_flags
from covey.tables.cells import CellType, FloatColumn
from covey.tables.column_parsing import ColumnParser
from covey.tables.table import KIND_DESCRIPTIONS, Column, ColumnKind
from covey.tables.typed_columns import TypedColumn

_UNCONVERTIBLE_KINDS = {
    CellType.DATE: ColumnKind.DATE,
    CellType.LIST: ColumnKind.VECTOR,
    CellType.OTHER: ColumnKind.UNSUPPORTED,
}


def create_type_error(column: str | int, actual_type: str, expected_type: str) -> InvalidArgument:
    """Return the error for a column that cannot be converted. `column` is its name, or else its index."""
    message = f"column {column!r} holds {actual_type}, but the model has {expected_type} there"
    return InvalidArgument(message, reason=Reason.SCHEMA_MISMATCH, column=str(column))


def accepts_unit(model_column: Column, unit: str) -> bool:
    """Whether numbers in `unit` fit `model_column`. Numbers without a unit are taken to be in its own."""
    return unit in ("", model_column.unit) or not (model_column.unit or model_column.kind)


def describe_model_type(model_column: Column, unit: str) -> str:
    """Return the type of `model_column`, for an error about numbers in `unit`."""
    lacks_unit = unit and not model_column.unit and not model_column.categories
    return model_column.describe_type() + (" without a unit" if lacks_unit else "")


def coerce_column(parser: ColumnParser, model_column: Column) -> TypedColumn:
    """Return the cells as `model_column` encodes them. Unseen categories are appended to its own."""
    if kind := _UNCONVERTIBLE_KINDS.get(parser.cell_type):
        expected_type = model_column.describe_type()
        raise create_type_error(parser.name or parser.index, KIND_DESCRIPTIONS[kind], expected_type)
    if not model_column.categories:
        numbers = parser.numbers if parser.is_parsed else _parse_texts(parser, model_column)
        if (
            model_column.kind is ColumnKind.FLAG
            and (is_invalid := (numbers != 0) & (abs(numbers - 1) > 0)).any()
        ):
            problem = "is not a flag: the column holds numbers, but the model has flags there"
            raise parser.create_cell_error(int(is_invalid.argmax()), problem, Reason.SCHEMA_MISMATCH)
        return TypedColumn(model_column, parser.validate_precision(numbers))
    codes, categories = match_categories(parser, model_column.categories)
    has_unseen_numbers = parser.is_parsed and len(categories) > len(model_column.categories)
    if has_unseen_numbers and not parse_category_values(model_column.categories):
        raise create_type_error(parser.name or parser.index, "numbers", "categories of text")
    return TypedColumn(replace(model_column, categories=categories), codes)


def _parse_texts(parser: ColumnParser, model_column: Column) -> FloatColumn:
    if model_column.kind in (None, ColumnKind.FLAG) and not model_column.unit:
        flags = parse_flags(parser.value_counts, has_known_type=model_column.kind is ColumnKind.FLAG)
        if len(flags) == len(parser.value_counts):
            return parser.expand_numbers(flags)
    else:
        flags = {}
    for text in parser.value_counts:
        quantity = parser.quantities.get(text)
        if quantity is None and not (model_column.kind is ColumnKind.FLAG and text in flags):
            expected = "flag" if model_column.kind is ColumnKind.FLAG else "number"
            problem = f"is not a {expected}: the column holds text"
        elif quantity and not accepts_unit(model_column, quantity.unit):
            problem = f"has the wrong unit: the column holds numbers in {quantity.unit!r}"
        else:
            continue
        expected_type = describe_model_type(model_column, quantity.unit if quantity else "")
        raise parser.create_cell_error(
            parser.find_first_row(text),
            f"{problem}, but the model has {expected_type} there",
            Reason.SCHEMA_MISMATCH,
        )
    return parser.parse_numbers(model_column.unit or parser.unit)
