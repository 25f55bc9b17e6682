"""AutoCluster's steps: sample, test for structure, rank the configurations, fit the best, and assess it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.tables.table import Table
from covey_service.engines.kmeans.validation import create_distinct_rows_error
from covey_service.runtime.arrays import Features, Floats
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require
from covey_service.selection.autocluster.candidates import CandidateGenerator
from covey_service.selection.autocluster.configuration import (
    AutoClusterOptions,
    Configuration,
    SampleFit,
)
from covey_service.selection.autocluster.explanation import iter_reasons
from covey_service.selection.autocluster.progress import silence_progress
from covey_service.selection.autocluster.ranking import (
    RankedConfiguration,
    rank_configurations,
    resolve_min_size,
)
from covey_service.selection.autocluster.sample import Sample, get_sample_size
from covey_service.selection.autocluster.stability import AssessedFit, assess_configuration
from covey_service.selection.structure import detect_structure

_MIN_STABILITY = 0.85
_MAX_STABLE_K, _STABLE_RESTARTS = 6, 5
_BYTES_PER_SAMPLE_CELL, _BYTES_PER_SAMPLE_ROW = 96, 16_384  # the scalings; the labelings and their cells
_THREAD_BYTES_PER_SAMPLE_CELL, _THREAD_BYTES_PER_SAMPLE_ROW = 64, 8192  # one fit


@dataclass(frozen=True)
class Selection:
    fit: SampleFit
    has_structure: bool
    stability: float
    cluster_stability: Floats
    alternatives: Sequence[RankedConfiguration]
    reasons: Sequence[str]


def estimate_memory(row_count: int, feature_count: int, k: int | None) -> int:
    """Return the bytes of a search, and of assigning every row. Weights can fill the sample of any table."""
    sample_size, thread_count = get_sample_size(feature_count, k), min(THREAD_COUNT, 8)
    cell_bytes = _BYTES_PER_SAMPLE_CELL + thread_count * _THREAD_BYTES_PER_SAMPLE_CELL
    row_bytes = _BYTES_PER_SAMPLE_ROW + thread_count * _THREAD_BYTES_PER_SAMPLE_ROW
    search_bytes = min(sample_size, row_count) * (feature_count * cell_bytes + row_bytes)
    return search_bytes + row_count * (24 * feature_count + 8 * min(k or 100, 100))


def select_configuration(
    table: Table,
    options: AutoClusterOptions,
    scale: str | None,
    missing: str | None,
    weights: Floats | None,
    execution: ExecutionContext,
) -> Selection:
    """Choose and fit a configuration. `scale` and `missing` are chosen too, if they are None."""
    missing, k, seed = missing or "impute", options.k, options.seed
    sample = options.draw_sample(table, weights, missing)
    min_size = options.min_cluster_size and options.min_cluster_size * sample.fraction
    generator = CandidateGenerator(sample, scale, missing, seed, execution)
    if k and k > generator.distinct_count:
        raise create_distinct_rows_error(k, generator.distinct_count)
    categories = [len(column.categories) for column in table.columns] or [0] * table.values.shape[1]
    silent_execution = silence_progress(execution)
    execution.report_progress("testing for structure")
    has_structure = detect_structure(
        Features(sample.table.values, np.array(categories)), seed, silent_execution
    )
    ranking = rank_configurations(generator, k, min_size, has_structure)
    best = None
    if k is None and ranking.is_weak and not generator.is_discrete:
        best = _find_stable_kmeans(sample, generator, resolve_min_size(min_size, len(sample.rows)))
    if best:
        alternatives = list(ranking.configurations)
        reason = "The methods disagree on this table, so this is the coarsest division that resampling keeps."
    else:
        first, *alternatives = ranking.configurations
        best, reason = assess_configuration(sample, first.configuration, seed, execution), ranking.reason
    require(
        not min_size or best.sizes.min() >= min_size,
        f"no partition was found whose clusters all have min_cluster_size={options.min_cluster_size} rows: "
        "lower it" + (", or k" if k else ""),
        parameter="min_cluster_size",
    )
    reasons = tuple(iter_reasons(best.fit, len(best.sizes), reason, has_structure))
    return Selection(best.fit, has_structure, best.stability, best.cluster_stability, alternatives, reasons)


def _find_stable_kmeans(sample: Sample, generator: CandidateGenerator, min_size: float) -> AssessedFit | None:
    """Return k-means with the smallest k that is stable, if any is."""
    for k in range(2, min(_MAX_STABLE_K, generator.distinct_count) + 1):
        parameters = {"k": k, "restarts": _STABLE_RESTARTS, "seed": generator.seed}
        configuration = Configuration("kmeans", parameters, generator.scale or "auto", generator.missing)
        assessed = assess_configuration(sample, configuration, generator.seed, generator.execution)
        if assessed.sizes.min() >= min_size and assessed.stability >= _MIN_STABILITY:
            return assessed
    return None
