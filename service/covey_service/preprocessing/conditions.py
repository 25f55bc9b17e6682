"""Per-column conditions that describe a subspace cluster in the table's own values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.tables.table import Column
from covey_service.runtime.arrays import Floats, Ints

_DESCRIBED_FRACTION = 0.9  # of a cluster's observed values


@dataclass(frozen=True)
class ColumnCondition:
    """What most of a cluster's rows satisfy in one column: a range, or else a set of categories."""

    column: int
    low: float = 0.0
    high: float = 0.0  # equal to `low` for a point mass
    categories: tuple[str, ...] = ()  # by decreasing frequency


def _build_condition(column: int, values: Floats, categories: Sequence[str]) -> ColumnCondition:
    values = values[~np.isnan(values)]
    distinct_values, counts = np.unique(values, return_counts=True)
    ranked = np.argsort(-counts, kind="stable")
    frequent = distinct_values[
        ranked[: counts[ranked].cumsum().searchsorted(_DESCRIBED_FRACTION * len(values)) + 1]
    ]
    if categories:
        return ColumnCondition(column, categories=tuple(categories[int(code)] for code in frequent))
    if len(frequent) == 1:
        return ColumnCondition(column, float(frequent[0]), float(frequent[0]))
    tail = (1 - _DESCRIBED_FRACTION) / 2
    return ColumnCondition(column, *np.quantile(values, [tail, 1 - tail], method="nearest").tolist())


def build_conditions(
    values: Floats, table_columns: Sequence[Column], columns: Ints, rows: Ints
) -> list[ColumnCondition]:
    """Describe `rows` of `values` in each of `columns`. `table_columns` is empty for an unnamed table."""
    return [
        _build_condition(
            column, values[rows, column], table_columns[column].categories if table_columns else ()
        )
        for column in columns.tolist()
    ]
