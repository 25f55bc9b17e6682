"""The column-major copy of the table that a lattice search reads."""

from typing import NamedTuple

import numpy as np

from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_TASK_VALUES = 1 << 17


class ColumnMajorTable(NamedTuple):
    values: Floats  # (column_count, row_count)
    sorted_values: Floats  # (column_count, row_count): each column in ascending order
    distinct_counts: Ints  # (column_count,)

    @classmethod
    def from_rows(cls, values: Floats, execution: ExecutionContext) -> "ColumnMajorTable":
        """Transpose and sort `values`, of shape (row_count, column_count)."""
        row_count, column_count = values.shape
        shape = (column_count, row_count)
        table = cls(np.empty(shape), np.empty(shape), np.empty(column_count, np.int64))

        def transpose_rows(start: int, stop: int) -> None:
            table.values[:, start:stop] = values[start:stop].T

        def sort_columns(start: int, stop: int) -> None:
            table.sorted_values[start:stop] = block = np.sort(table.values[start:stop])
            table.distinct_counts[start:stop] = 1 + np.count_nonzero(block[:, 1:] != block[:, :-1], axis=1)

        execution.map_blocks(transpose_rows, row_count, 1 + _TASK_VALUES // column_count)
        execution.map_blocks(sort_columns, column_count, 1 + _TASK_VALUES // row_count)
        return table


@kernel
def gather_points(values: Floats, columns: Ints, rows: Ints, scale: float, out: Floats) -> None:
    """Set `out[i, j] = values[columns[i], rows[j]] * scale`. `out` may be longer than `columns`."""
    for i in range(len(columns)):
        source, target = values[columns[i]], out[i]
        for j in range(len(rows)):
            target[j] = source[rows[j]] * scale
