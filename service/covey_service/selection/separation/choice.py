"""The rule that chooses among the measured partitions and the best mixture."""

from dataclasses import dataclass

from covey_service.runtime.arrays import Features, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.separation.partitions import Parameters
from covey_service.selection.separation.search import MeasuredPartition, PartitionSearch

_FULL_ENTROPY = 0.5  # that of two clusters with 80% and 20% of the rows
_RUNNER_UP_COUNT = 3


@dataclass(frozen=True)
class Candidate:
    """An engine's configuration, and the partition that it gives."""

    kind: str  # a key of `ENGINES`
    parameters: Parameters
    cluster_count: int
    score: float  # near 1 for clusters with gaps between them, and 0 for arbitrary cuts
    labels: Ints  # by row


@dataclass(frozen=True)
class Separation:
    best: Candidate
    runners_up: tuple[Candidate, ...]  # best first, each with another algorithm or cluster count
    reason: str


@dataclass(frozen=True)
class SeparationRule:
    """The fitted constants. `python -m benchmarks.quality.separation` cross-validates them."""

    neighbor_factor: float  # times log(row_count)
    max_overlap: float = 0.8  # a cluster with more lowers its partition's rank
    parametric_discount: float = 0.8  # on the overlap of a partition that was not fitted to the graph's gaps
    mixture_margin: float = 0.5  # by which the best partition's overlap must exceed the mixture's misfit
    max_wide_overlap: float = 0.4  # for a table that is not spatial

    def _get_overlap(self, measured: MeasuredPartition) -> float:
        return measured.overlap * (self.parametric_discount if measured.partition.is_parametric else 1.0)

    def rank_partitions(self, search: PartitionSearch) -> list[MeasuredPartition]:
        """Return the partitions, best first: the finest ones whose clusters overlap least."""
        return sorted(
            search.measure_partitions(self.neighbor_factor),
            # Rounding makes equal partitions tie, whatever the order of their clusters.
            key=lambda measured: round(
                measured.entropy * (self._get_overlap(measured) - self.max_overlap), 9
            ),
        )

    def choose_partition(self, search: PartitionSearch) -> MeasuredPartition | None:
        """Return the best partition, the best mixture or None. The mixture is fitted only if it can win."""
        best, overlap = next(iter(self.rank_partitions(search)), None), 1.0
        if best is not None:  # splitting off a few rows says little about the others
            overlap -= (1 - self._get_overlap(best)) * min(1.0, best.entropy / _FULL_ENTROPY)
        if not search.is_spatial:
            return best if overlap <= self.max_wide_overlap else None
        max_misfit = overlap - self.mixture_margin
        if max_misfit > 0 and search.choose_mixture(self.neighbor_factor).misfit < max_misfit:
            return search.measure_mixture(self.neighbor_factor)
        return best if overlap < self.max_overlap else None


# Given k, a random gap cannot add a cluster, so fewer neighbors, which resolve narrower gaps, do better.
RULE_WITHOUT_K, RULE_WITH_K = SeparationRule(2.25), SeparationRule(1.75)


def find_separation(
    data: Features,
    k: int | None,
    min_cluster_size: float | None,
    seed: int,
    execution: ExecutionContext,
    has_common_unit: bool = True,
) -> Separation | None:
    """Return the best partition of the finite, numeric `data`, or None if its clusters overlap too much.

    Weights count rows, as does `min_cluster_size`. Without `k`, a table with no clusters can still get a
    partition, so call `detect_structure` first. `has_common_unit` describes the columns before scaling.
    """
    execution.report_progress("testing for separation")
    rule = RULE_WITHOUT_K if k is None else RULE_WITH_K
    search = PartitionSearch(data, k, min_cluster_size, seed, execution, has_common_unit)
    if not search.is_feasible or (chosen := rule.choose_partition(search)) is None:
        return None
    ranked = rule.rank_partitions(search)
    candidates: dict[tuple[str, int], Candidate] = {}
    for (kind, parameters, labels, _), cluster_count, _, overlap in (chosen, *ranked):
        if (kind, cluster_count) not in candidates and len(candidates) <= _RUNNER_UP_COUNT:
            score, labels = max(0.0, 1 - overlap), search.distinct.expand_values(labels)
            candidates[kind, cluster_count] = Candidate(kind, parameters, cluster_count, score, labels)
    reason = (
        f"Low density separates {chosen.cluster_count} clusters: few nearest neighbors lie in different ones."
        if ranked and chosen is ranked[0]
        else f"The clusters overlap, and a mixture of {chosen.cluster_count} Gaussians explains the density."
    )
    best, *runners_up = candidates.values()
    return Separation(best, tuple(runners_up), reason)
