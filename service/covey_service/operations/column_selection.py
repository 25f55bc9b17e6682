"""Divides a fit's table into features, columns that are only profiled, and columns that are left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covey.tables.cells import CellColumn, create_category_cells
from covey.tables.column_parsing import ColumnParser
from covey.tables.column_roles import find_exclusion
from covey.tables.table import EXCLUDED_KINDS, Table, is_named
from covey.tables.typed_columns import is_binary
from covey_service.operations.tables import require_features
from covey_service.runtime.validation import require


@dataclass(frozen=True)
class FitTable:
    features: Table
    profiled: Table | None
    ignored_columns: Mapping[str, str]  # the reason, by name


def split_columns(table: Table, profile_names: Sequence[str], finds_identifiers: bool) -> FitTable:
    """With `finds_identifiers`, a named column that is no feature is left out, and is not an error."""
    if not (profile_names or finds_identifiers):
        return FitTable(table, None, {})
    names = [column.name for column in table.columns] if is_named(table.columns) else []
    indices = {name: index for index, name in enumerate(names)}
    for name in profile_names:
        message = f"profile_columns names {name!r:.100}, which is not a column of the table"
        require(name in indices, message, parameter="profile_columns", column=name)
    profiled_indices = {name: indices.pop(name) for name in dict.fromkeys(profile_names)}
    ignored_columns = {
        name: reason
        for name, index in indices.items()
        if finds_identifiers and (reason := _find_exclusion_reason(table, index, names))
    }
    feature_indices = [index for name, index in indices.items() if name not in ignored_columns]
    require(bool(feature_indices) or not names, "no column is left to cluster", parameter="columns")
    features = table if len(feature_indices) == len(names) else _take_columns(table, feature_indices)
    profiled = _take_columns(table, [*profiled_indices.values()]) if profile_names else None
    require_features(features.columns + (profiled.columns if profiled else ()))
    return FitTable(features, profiled, ignored_columns)


def _take_columns(table: Table, indices: Sequence[int]) -> Table:
    return Table(table.values.take(indices, axis=1), tuple(table.columns[index] for index in indices))


def _find_exclusion_reason(table: Table, index: int, names: Sequence[str]) -> str | None:
    """A caller that gives a column's kind has decided its role. The SDK omits it only for a 0/1 column."""
    column, values = table.columns[index], table.values[:, index]
    if column.kind is not None:
        return column.describe_type() if column.kind in EXCLUDED_KINDS else None
    if column.categories:
        cells = create_category_cells(column.name, values, column.categories)
    elif is_binary(values) and not np.isnan(values).all():
        return None
    else:
        cells = CellColumn(column.name, values)
    exclusion = find_exclusion(ColumnParser(cells, index), names)
    return exclusion.reason if exclusion else None
