"""The value ranges of subspace clusters."""

import math

import numpy as np

from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.runtime.arrays import Floats, Ints, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel


@kernel
def _scan_ranges(
    values: Floats, column_offsets: Ints, columns: Ints, row_offsets: Ints, rows: Ints, out: Floats
) -> None:
    for cluster in range(len(row_offsets) - 1):
        for offset in range(column_offsets[cluster], column_offsets[cluster + 1]):
            low, high = np.inf, -np.inf
            for member in range(row_offsets[cluster], row_offsets[cluster + 1]):
                value = values[rows[member], columns[offset]]
                if not math.isnan(value):
                    low, high = min(low, value), max(high, value)
            out[0, offset], out[1, offset] = low, high


def compute_ranges(values: Floats, clusters: SubspaceClusters) -> Floats:
    """Return (2, entry_count) minima and maxima, with an entry for each column of each cluster."""
    columns, rows = clusters.columns, clusters.rows
    out = np.empty((2, len(columns.values)))
    _scan_ranges(as_float64(values), columns.offsets, columns.values, rows.offsets, rows.values, out)
    return out


def warm_up(execution: ExecutionContext) -> None:
    single_index = RaggedArray.from_lists([np.zeros(1, np.int32)])
    compute_ranges(np.ones((1, 1)), SubspaceClusters(single_index, single_index, np.ones(1)))
