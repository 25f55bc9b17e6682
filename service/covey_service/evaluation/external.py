"""Scores of a clustering against known classes. Each returns its value, or why it is undefined.

ARI: Hubert and Arabie, 1985. NMI and AMI: Vinh, Epps and Bailey, 2010, over the mean of the two entropies.
"""

import math
from collections.abc import Callable

import numpy as np

from covey_service.evaluation.contingency import SparseContingency
from covey_service.runtime.arrays import NOISE, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

ALL_NOISE = "every row is noise"
_MIN_RELATIVE_PROBABILITY = 1e-20  # relative to the mode's; a smaller term does not change the sum
_TASK_PAIRS = 4096


def _count_pairs(sizes: Ints) -> int:
    """Return the pairs within groups of `sizes`, as a Python int, whose products cannot overflow."""
    return int(sizes @ (sizes - 1)) // 2


def _compute_entropy(sizes: Ints) -> float:
    fractions = sizes / sizes.sum()
    return -float((fractions * np.log(fractions)).sum())


def _is_one_to_one(table: SparseContingency) -> bool:
    return len(table.cell_counts) == len(table.clusters) == len(table.classes)


def _compute_information(table: SparseContingency) -> tuple[float, float]:
    """Return the mutual information and the mean of the two entropies, in nats."""
    size_products = table.cluster_sizes[table.cell_clusters] * table.class_sizes[table.cell_classes]
    row_count = table.class_sizes.sum()
    mutual_information = (
        table.cell_counts * np.log(table.cell_counts * row_count / size_products)
    ).sum() / row_count
    return max(float(mutual_information), 0.0), (
        _compute_entropy(table.cluster_sizes) + _compute_entropy(table.class_sizes)
    ) / 2


@kernel
def _compute_expected_information(
    cluster_size: int, class_sizes: Ints, multiplicities: Ints, row_count: int
) -> float:
    """Return one cluster's contribution to the expected mutual information of permuted labels.

    A cell's count is hypergeometric. Its probabilities are computed outward from the mode by their ratios
    and then normalized, which needs no factorial and so loses no precision on large tables.
    """
    total = 0.0
    for index in range(len(class_sizes)):
        class_size = class_sizes[index]
        mean, remainder = cluster_size * class_size / row_count, row_count - cluster_size - class_size
        mode = (cluster_size + 1) * (class_size + 1) // (row_count + 2)
        mass = terms = 0.0
        count, probability = mode, 1.0
        while probability > _MIN_RELATIVE_PROBABILITY:
            mass += probability
            terms += probability * count * math.log(max(count, 1) / mean)
            probability *= (
                (cluster_size - count) * (class_size - count) / ((count + 1) * (remainder + count + 1))
            )
            count += 1
        count, probability = mode, 1.0
        while probability > _MIN_RELATIVE_PROBABILITY:
            probability *= (
                count * (remainder + count) / ((cluster_size - count + 1) * (class_size - count + 1))
            )
            count -= 1
            mass += probability
            terms += probability * count * math.log(max(count, 1) / mean)
        total += multiplicities[index] * terms / mass
    return total / row_count


def compute_purity(table: SparseContingency, _: ExecutionContext) -> float | str:
    first = int(table.clusters[0] == NOISE)
    if first == len(table.clusters):
        return ALL_NOISE
    starts = np.searchsorted(table.cell_clusters, np.arange(first, len(table.clusters)))
    return float(np.maximum.reduceat(table.cell_counts, starts).sum() / table.cluster_sizes[first:].sum())


def compute_ari(table: SparseContingency, _: ExecutionContext) -> float:
    if _is_one_to_one(table):
        return 1.0
    shared_pairs, cluster_pairs, class_pairs = (
        _count_pairs(table.cell_counts),
        _count_pairs(table.cluster_sizes),
        _count_pairs(table.class_sizes),
    )
    all_pairs = math.comb(int(table.class_sizes.sum()), 2)
    return (
        2
        * (shared_pairs * all_pairs - cluster_pairs * class_pairs)
        / ((cluster_pairs + class_pairs) * all_pairs - 2 * cluster_pairs * class_pairs)
    )


def compute_nmi(table: SparseContingency, _: ExecutionContext) -> float:
    if _is_one_to_one(table):
        return 1.0
    mutual_information, entropy = _compute_information(table)
    return mutual_information / entropy


def compute_ami(table: SparseContingency, execution: ExecutionContext) -> float:
    if _is_one_to_one(table):
        return 1.0
    row_count = int(table.class_sizes.sum())
    if {len(table.clusters), len(table.classes)} & {1, row_count}:  # no shuffle changes the information
        return 0.0
    # Equal sizes add equal terms, and n rows allow fewer than sqrt(2n) distinct sizes.
    sizes, weights = np.unique(table.cluster_sizes, return_counts=True)
    class_sizes, multiplicities = np.unique(table.class_sizes, return_counts=True)

    def sum_expected_information(start: int, stop: int) -> float:
        return sum(
            float(weights[index])
            * _compute_expected_information(sizes[index], class_sizes, multiplicities, row_count)
            for index in range(start, stop)
        )

    expected = sum(
        execution.map_blocks(sum_expected_information, len(sizes), max(1, _TASK_PAIRS // len(class_sizes)))
    )
    mutual_information, entropy = _compute_information(table)
    return (mutual_information - expected) / (entropy - expected)


def compute_pair_f1(table: SparseContingency, _: ExecutionContext) -> float | str:
    pair_total = _count_pairs(table.cluster_sizes) + _count_pairs(table.class_sizes)
    return (
        2 * _count_pairs(table.cell_counts) / pair_total
        if pair_total
        else "no two rows share a cluster or a class"
    )


SCORE_FUNCTIONS: dict[str, Callable[[SparseContingency, ExecutionContext], float | str]] = {
    "purity": compute_purity,
    "ari": compute_ari,
    "nmi": compute_nmi,
    "ami": compute_ami,
    "pair_f1": compute_pair_f1,
}
