"""Selects the features of a table by name and by role, and reports the columns that it leaves out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from covey.errors import InvalidArgument, Reason
from covey.tables.categories import encode_categories
from covey.tables.cell_parsing import clean_cell
from covey.tables.cells import CellColumn, CellType, FloatColumn, exceeds_exact_range
from covey.tables.coercion import coerce_column, create_type_error
from covey.tables.column_parsing import CELL_ADVICE, ColumnParser, RowLocator, format_row_index
from covey.tables.column_roles import Exclusion, find_conclusive_exclusion, find_exclusion, reject_totals_row
from covey.tables.conversion import convert_untyped_column
from covey.tables.table import Column, ColumnKind, Table
from covey.tables.typed_columns import TypedColumn, assemble_table, get_vector_name, infer_columns
from covey.type_aliases import NumpyArray

_MAX_LISTED_COLUMNS = 40
_NOT_NUMERIC = Exclusion(ColumnKind.CATEGORY, "categories, where only numbers can be used")


@dataclass(frozen=True)
class ColumnSelection:
    """The features of a table."""

    table: Table
    exclusions: dict[str, Exclusion]  # by name, for each column that was excluded automatically

    @property
    def exclusion_reasons(self) -> dict[str, str]:
        return {name: exclusion.reason for name, exclusion in self.exclusions.items()}


def _join_items(items: Sequence[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_COLUMNS
    return ", ".join(items[:_MAX_LISTED_COLUMNS]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )


def _format_names(names: Iterable[str]) -> str:
    return _join_items([*map(repr, names)])


def _require_finite(parser: ColumnParser, typed_column: TypedColumn) -> TypedColumn:
    if (is_infinite := np.isinf(typed_column.values)).any():
        raise parser.create_cell_error(int(is_infinite.argmax()), f"is infinite; {CELL_ADVICE}")
    return typed_column


def _require_complete(parser: ColumnParser, labels: FloatColumn) -> FloatColumn:
    if (is_missing := np.isnan(labels)).any():
        problem = "is a missing value, but every row needs a label; fill it in"
        raise parser.create_cell_error(int(is_missing.argmax()), problem, Reason.MISSING_VALUE)
    return labels


class CellTable:
    """Columns of cells with unique names. The columns named in `categorical` are categories."""

    def __init__(
        self,
        columns: Sequence[CellColumn],
        locate_row: RowLocator = format_row_index,
        categorical: Sequence[str] = (),
    ) -> None:
        self.column_names = tuple(column.name for column in columns)
        self.row_count, self.locate_row = columns[0].row_count, locate_row
        self._parsers = {
            column.name: ColumnParser(column, index, locate_row) for index, column in enumerate(columns)
        }
        self._categorical_names = {self._find_column(name).name for name in categorical}
        for name in self._categorical_names:
            parser = self._parsers[name]
            column = replace(parser.column, declared_type="category")
            self._parsers[name] = ColumnParser(column, parser.index, locate_row)

    def _match_names(self, name: str) -> list[str]:
        """Return `name` if a column has it, else the names that differ from it in letter case."""
        if name in self._parsers:
            return [name]
        return [other for other in self.column_names if other.casefold() == clean_cell(name).casefold()]

    def _find_column(self, name: str) -> ColumnParser:
        matches = self._match_names(name)
        if len(matches) == 1:
            return self._parsers[matches[0]]
        if matches:
            message = f"the column {name!r} could be any of {_format_names(matches)}"
        else:
            message = f"there is no column {name!r}; the file has {_format_names(self.column_names)}"
        raise InvalidArgument(message, column=name)

    def select(
        self,
        columns: Sequence[str] = (),
        ignore: Sequence[str] = (),
        numeric_only: bool = False,
        required: Sequence[str] = (),
    ) -> ColumnSelection:
        """Return the features among `columns` (by default all), other than those in `ignore`.

        The columns in `required` are included like those in `columns`, but do not restrict the selection.
        """
        explicit = dict.fromkeys(map(self._find_column, [*columns, *required]))
        ignored = {self._find_column(name) for name in ignore}
        requested = explicit if columns else dict.fromkeys(self._parsers.values())
        for parser in self._parsers.values():
            reject_totals_row(parser)
        typed_columns, exclusions = [], {}
        for parser in (parser for parser in requested if parser not in ignored):
            if parser in explicit or parser.name in self._categorical_names:
                exclusion = find_conclusive_exclusion(parser)
            else:
                exclusion = find_exclusion(parser, self.column_names)
            features = [] if exclusion else infer_columns(parser)
            if numeric_only and any(feature.column.categories for feature in features):
                exclusion = _NOT_NUMERIC
            if exclusion:
                exclusions[parser.name] = exclusion
            else:
                typed_columns += [_require_finite(parser, feature) for feature in features]
        if not typed_columns:
            reasons = [f"{name!r} ({exclusion.reason})" for name, exclusion in exclusions.items()]
            details = _join_items(reasons) or "all, as requested"
            raise InvalidArgument(f"no column is left to cluster; excluded: {details}", parameter="columns")
        return ColumnSelection(assemble_table(typed_columns), exclusions)

    def match_columns(self, columns: Sequence[Column]) -> Table:
        """Return a model's `columns`, each parsed as its type. Unseen categories follow the model's own."""
        vector_names = [get_vector_name(column.name) for column in columns]
        typed_columns, element_indices = [], dict.fromkeys(vector_names, 0)
        for column, vector_name in zip(columns, vector_names):
            is_element = vector_name != column.name and not self._match_names(column.name)
            parser = self._find_column(vector_name if is_element else column.name)
            if is_element:
                index, element_indices[vector_name] = (
                    element_indices[vector_name],
                    element_indices[vector_name] + 1,
                )
                if not index:
                    _require_vectors(parser, vector_names.count(vector_name))
                typed_column = TypedColumn(column, parser.vectors[:, index])
            else:
                typed_column = coerce_column(parser, column)
            typed_columns.append(_require_finite(parser, typed_column))
        return assemble_table(typed_columns)

    def to_untyped_table(self) -> Table:
        """Return every column, for the server to convert to the types of a model."""
        return assemble_table(
            [
                typed_column
                for parser in self._parsers.values()
                for typed_column in convert_untyped_column(
                    parser, is_required=not find_conclusive_exclusion(parser)
                )
            ]
        )

    def read_numbers(self, name: str) -> NDArray[np.float64]:
        """Return the column `name` as numbers, with NaN for a missing value."""
        parser = self._find_column(name)
        if not parser.is_parsed and parser.cell_type is not CellType.TEXT:
            message = f"{parser.description} must hold numbers"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, column=parser.label)
        return _require_finite(parser, TypedColumn(Column(name), parser.numbers)).values.astype(np.float64)

    def read_labels(self, name: str) -> NumpyArray:
        """Return the column `name` as classes or labels: integers if it holds them, otherwise strings."""
        parser = self._find_column(name)
        if parser.cell_type in (CellType.LIST, CellType.OTHER):
            message = f"{parser.description} must hold one number or text a row"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, column=parser.label)
        if parser.cell_type is CellType.NUMBER:
            numbers = parser.numbers
            if not exceeds_exact_range(numbers) and not np.any(numbers > np.floor(numbers)):
                return _require_complete(parser, numbers).astype(np.int64)
        codes, categories = encode_categories(parser)
        labels: NumpyArray = np.array(categories)[_require_complete(parser, codes).astype(np.intp)]
        return labels


def _require_vectors(parser: ColumnParser, length: int) -> None:
    if not parser.is_vector or parser.vectors.shape[1] != length:
        actual_type = f"vectors of length {parser.vectors.shape[1]}" if parser.is_vector else "single values"
        raise create_type_error(parser.name, actual_type, f"vectors of length {length}")
