"""Ranks the configurations for a sample: by separation if low density divides it, and else by consensus."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from covey_service.runtime.arrays import Floats
from covey_service.selection.autocluster.candidates import MAX_MODELED_K, Candidate, CandidateGenerator
from covey_service.selection.autocluster.configuration import ENGINE_CLASSES, Configuration
from covey_service.selection.autocluster.consensus import (
    DISCRETE_RULE,
    NUMERIC_RULE,
    PartitionEnsemble,
    compute_agreements,
)
from covey_service.selection.autocluster.progress import silence_progress
from covey_service.selection.separation import find_separation

_VOTING_KS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 26)
_REFINEMENTS = (1, 1.5, 2, 3, 4.5, 7)  # the multiples of a given k that are fitted
_MAX_REFINED_K = 30  # but twice the given k is always fitted
_MIN_ROWS_PER_CLUSTER = 4
_MIN_CLUSTER_FRACTION, _MIN_CLUSTER_ROWS = 0.01, 2
_SAME_AGREEMENT = 0.97  # at this ARI, the simpler of two models is chosen
_SAME_SEPARATED_AGREEMENT = 0.995
_DISTINCT_AGREEMENT = 0.85  # an alternative has a lower ARI with each better one
_MAX_ALTERNATIVES = 5
_MIN_REFINING_SUPPORT = 0.7  # for the consensus to divide clusters that low density separates
_MIN_STRONG_SCORE, _MIN_STRONG_SUPPORT = 0.5, 0.55
_MAX_SPATIAL_COLUMNS = 3


class RankedConfiguration(NamedTuple):
    configuration: Configuration
    score: float
    cluster_count: int


@dataclass(frozen=True)
class Ranking:
    configurations: Sequence[RankedConfiguration]  # best first
    reason: str
    support: float = 1.0  # the best one's mean ARI with the other methods' partitions of its k

    @property
    def is_weak(self) -> bool:
        """Whether the methods largely disagree."""
        return self.configurations[0].score < _MIN_STRONG_SCORE and self.support < _MIN_STRONG_SUPPORT


def rank_configurations(
    generator: CandidateGenerator, k: int | None, min_size: float | None, has_structure: bool
) -> Ranking:
    """`min_size` is the least number of the sample's rows in a cluster, if the caller gave one."""
    separated = _rank_by_separation(generator, k, min_size) if has_structure or k else None
    if separated and (k or generator.column_count <= _MAX_SPATIAL_COLUMNS):
        return separated
    agreed = _rank_by_consensus(generator, k, min_size)
    if separated is None:
        return agreed
    # In many columns, the gaps often separate only groups of clusters.
    is_finer = agreed.configurations[0].cluster_count > separated.configurations[0].cluster_count
    best, other = (
        (agreed, separated) if is_finer and agreed.support >= _MIN_REFINING_SUPPORT else (separated, agreed)
    )
    if other.configurations[0].cluster_count == best.configurations[0].cluster_count:
        return best
    # The two rules' scores are not comparable, so the other rule's choice comes last.
    last = other.configurations[0]._replace(
        score=min(other.configurations[0].score, best.configurations[-1].score)
    )
    listed = [ranked for ranked in best.configurations if ranked.configuration != last.configuration]
    return replace(best, configurations=[*listed[:_MAX_ALTERNATIVES], last])


def _rank_by_separation(
    generator: CandidateGenerator, k: int | None, min_size: float | None
) -> Ranking | None:
    if generator.is_discrete or (k or 0) > MAX_MODELED_K:
        return None
    scale = generator.scale or ("none" if generator.has_common_unit else "standard")
    generator.execution.report_progress("testing for separation")
    features, execution = generator.encode_features(scale), silence_progress(generator.execution)
    separation = find_separation(
        features, k, min_size, generator.seed, execution, has_common_unit=generator.has_common_unit
    )
    if separation is None:
        return None
    configurations = [
        RankedConfiguration(
            Configuration(found.kind, found.parameters, scale, generator.missing),
            found.score,
            found.cluster_count,
        )
        for found in (separation.best, *sorted(separation.runners_up, key=lambda found: -found.score))
    ]
    best = separation.best
    if best.kind not in ("kmeans", "gaussian_mixture") and best.cluster_count <= generator.distinct_count:
        # A parametric model of the same partition keeps no rows, and SQL can express it.
        for twin in generator.iter_parametric_candidates(best.cluster_count):
            agreement = compute_agreements([best.labels, twin.labels])[0, 1]
            # A small cluster hardly affects the ARI, so the sizes are compared too.
            smallest_size = np.bincount(twin.labels, minlength=twin.k).min()
            has_sizes = smallest_size >= max(0.9 * np.bincount(best.labels).min(), min_size or 0)
            if twin.is_eligible and has_sizes and agreement >= _SAME_SEPARATED_AGREEMENT:
                configurations[0] = configurations[0]._replace(configuration=twin.configuration)
                break
    return Ranking(configurations, separation.reason)


def generate_voters(generator: CandidateGenerator, k: int | None) -> list[Candidate]:
    """Return the candidates for the grid of k, or for `k` and its multiples."""
    max_k = min(generator.distinct_count, max(generator.row_count // _MIN_ROWS_PER_CLUSTER, 2))
    if k is None:
        return generator.generate_candidates(
            [count for count in _VOTING_KS if count <= max_k] or [1], ["full"]
        )
    max_k = min(max_k, max(2 * k, _MAX_REFINED_K), MAX_MODELED_K)
    ks = sorted({k} | {count for factor in _REFINEMENTS if (count := math.ceil(factor * k)) <= max_k})
    return generator.generate_candidates(ks, ["full", "tied"])


def create_ensemble(candidates: Sequence[Candidate]) -> PartitionEnsemble:
    return PartitionEnsemble.from_labelings(
        *zip(*((candidate.labels, candidate.k, candidate.is_voter) for candidate in candidates))
    )


def resolve_min_size(min_size: float | None, row_count: int) -> float:
    return min_size or max(_MIN_CLUSTER_FRACTION * row_count, _MIN_CLUSTER_ROWS)


def order_candidates(
    candidates: Sequence[Candidate],
    ensemble: PartitionEnsemble,
    scores: Floats,
    k: int | None,
    min_size: float | None,
) -> list[tuple[int, float]]:
    """Return the index and the score of the distinct, eligible candidates, best first."""
    min_size = resolve_min_size(min_size, len(candidates[0].labels))
    smallest_sizes = {
        index: min(np.bincount(candidate.labels, minlength=candidate.k).min(), min_size)
        for index, candidate in enumerate(candidates)
        if candidate.is_eligible and k in (None, candidate.k)
    }
    required_size = max(smallest_sizes.values())  # below `min_size` only if no candidate reaches that
    remaining = [index for index, size in smallest_sizes.items() if size == required_size]
    remaining.sort(key=lambda index: -round(float(scores[index]), 9))
    complexities, order = list(ENGINE_CLASSES), list[tuple[int, float]]()
    while remaining and len(order) <= _MAX_ALTERNATIVES:
        best, agreements = remaining[0], ensemble.agreements[remaining[0]]
        twins = [
            index
            for index in remaining
            if agreements[index] >= _SAME_AGREEMENT and ensemble.ks[index] == ensemble.ks[best]
        ]
        simplest = min(twins, key=lambda index: complexities.index(candidates[index].configuration.kind))
        order.append((simplest, float(scores[best])))
        remaining = [index for index in remaining if agreements[index] < _DISTINCT_AGREEMENT]
    return order


def _rank_by_consensus(generator: CandidateGenerator, k: int | None, min_size: float | None) -> Ranking:
    rule = DISCRETE_RULE if generator.is_discrete else NUMERIC_RULE

    def rank_candidates(candidates: list[Candidate]) -> Ranking:
        ensemble = create_ensemble(candidates)
        order = order_candidates(candidates, ensemble, rule.score_candidates(ensemble, k), k, min_size)
        configurations = [
            RankedConfiguration(candidates[index].configuration, score, candidates[index].k)
            for index, score in order
        ]
        reason = (
            f"Of {len(candidates)} partitions by different scalings, algorithms and k, this one agrees best "
            f"with the others (score {configurations[0].score:.2f})."
        )
        return Ranking(
            configurations,
            reason,
            float(ensemble.supports[order[0][0]]),
        )

    candidates = generate_voters(generator, k)
    ranking = rank_candidates(candidates)
    grid, best_k = {candidate.k for candidate in candidates}, ranking.configurations[0].cluster_count
    lower = max((count for count in grid if count < best_k), default=best_k)
    upper = min((count for count in grid if count > best_k), default=best_k)
    if k or not (ks := sorted(set(range(lower, upper)) - grid)):
        return ranking
    # The values of k in the grid's nearest gaps compete, but do not vote.
    extra = [replace(candidate, is_voter=False) for candidate in generator.generate_candidates(ks, ["full"])]
    return replace(rank_candidates(candidates + extra), support=ranking.support)
