"""Counts of labels, and of pairs of labels, in memory linear in the rows whatever the labels' values."""

from dataclasses import dataclass

import numpy as np

from covey_service.runtime.arrays import Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_TASK_ROWS = 1 << 18
_MIN_DENSE_CELLS = 1 << 10  # a dense table this small is cheap for any number of rows


@kernel
def _find_label_range(labels: Ints) -> tuple[int, int]:
    low = high = labels[0]
    for row in range(len(labels)):
        low, high = min(low, labels[row]), max(high, labels[row])
    return low, high


@kernel
def _count_cells(labels: Ints, truth: Ints, first_label: int, first_class: int, table: Ints) -> None:
    for row in range(len(labels)):
        table[np.uint64(labels[row] - first_label), np.uint64(truth[row] - first_class)] += 1


@dataclass(frozen=True)
class LabelGroups:
    """Rows grouped by label."""

    labels: Ints  # the distinct labels, ascending
    codes: Ints  # (row_count,): each row's index in `labels`
    sizes: Ints

    @classmethod
    def from_labels(cls, labels: Ints) -> "LabelGroups":
        low, high = _find_label_range(labels) if len(labels) else (0, 0)
        if high - low > 2 * len(labels) + _MIN_DENSE_CELLS:
            return cls(*np.unique(labels, return_inverse=True, return_counts=True))
        shifted = labels - low
        sizes = np.bincount(shifted)
        (present,) = sizes.nonzero()
        codes = shifted if len(present) == len(sizes) else (np.cumsum(sizes > 0) - 1)[shifted]
        return cls(present + low, codes, sizes[present])


@dataclass(frozen=True)
class SparseContingency:
    """The nonzero cells of a contingency table, by cluster and then by class. Noise is a cluster."""

    clusters: Ints  # the distinct labels, ascending
    classes: Ints
    cluster_sizes: Ints
    class_sizes: Ints
    cell_clusters: Ints  # indices into `clusters`
    cell_classes: Ints
    cell_counts: Ints


def build_contingency_table(labels: Ints, truth: Ints, execution: ExecutionContext) -> SparseContingency:
    """Count into a dense table where the labels' ranges allow one, and sort otherwise."""
    bounds = execution.map_blocks(
        lambda start, stop: (*_find_label_range(labels[start:stop]), *_find_label_range(truth[start:stop])),
        len(labels),
        _TASK_ROWS,
    )
    label_lows, label_highs, class_lows, class_highs = zip(*bounds)
    first_label, first_class = min(label_lows), min(class_lows)
    shape = max(label_highs) - first_label + 1, max(class_highs) - first_class + 1
    if shape[0] * shape[1] > 2 * len(labels) + _MIN_DENSE_CELLS:
        return _build_by_sorting(LabelGroups.from_labels(labels), LabelGroups.from_labels(truth), execution)

    def count_block(start: int, stop: int) -> Ints:
        table = np.zeros(shape, np.int64)
        _count_cells(labels[start:stop], truth[start:stop], first_label, first_class, table)
        return table

    table, *others = execution.map_blocks(count_block, len(labels), max(_TASK_ROWS, 4 * shape[0] * shape[1]))
    for other in others:
        table += other
    cluster_sizes, class_sizes = table.sum(1), table.sum(0)
    (clusters,), (classes,) = cluster_sizes.nonzero(), class_sizes.nonzero()
    if (len(clusters), len(classes)) != shape:
        table = table[clusters][:, classes]
    is_nonzero = table > 0
    cell_clusters, cell_classes = is_nonzero.nonzero()
    return SparseContingency(
        clusters + first_label,
        classes + first_class,
        cluster_sizes[clusters],
        class_sizes[classes],
        cell_clusters,
        cell_classes,
        table[is_nonzero],
    )


def _build_by_sorting(
    clusters: LabelGroups, classes: LabelGroups, execution: ExecutionContext
) -> SparseContingency:
    execution.raise_if_stopped()
    cells, counts = np.unique(clusters.codes * len(classes.labels) + classes.codes, return_counts=True)
    cell_clusters, cell_classes = np.divmod(cells, len(classes.labels))
    return SparseContingency(
        clusters.labels, classes.labels, clusters.sizes, classes.sizes, cell_clusters, cell_classes, counts
    )
