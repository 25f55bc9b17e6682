"""How much a fit changes when some of its rows are left out."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from covey.errors import InvalidArgument
from covey.sampling import sample_rows
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.autocluster.configuration import (
    Configuration,
    SampleFit,
    fit_sample,
    predict_labels,
)
from covey_service.selection.autocluster.consensus import compute_agreements
from covey_service.selection.autocluster.progress import silence_progress
from covey_service.selection.autocluster.sample import Sample

_RESAMPLE_COUNT, _RESAMPLE_FRACTION = 8, 0.85


@dataclass(frozen=True)
class AssessedFit:
    fit: SampleFit
    sizes: Ints  # by cluster, in the sample
    stability: float
    cluster_stability: Floats


def assess_configuration(
    sample: Sample, configuration: Configuration, seed: int, execution: ExecutionContext
) -> AssessedFit:
    execution.report_progress("fitting the best configuration")
    silent_execution = silence_progress(execution)
    fit = fit_sample(sample, configuration, silent_execution)
    labels = predict_labels(fit, sample.table, silent_execution)
    return AssessedFit(fit, np.bincount(labels), *_measure_stability(fit, labels, seed, execution))


def _measure_stability(
    fit: SampleFit, labels: Ints, seed: int, execution: ExecutionContext
) -> tuple[float, Floats]:
    """Refit on resampled rows, and compare each refit's prediction of the sample with `labels`.

    Return the mean adjusted Rand index, and each cluster's mean Jaccard index with its closest match
    (Hennig, CSDA 52, 2007).
    """
    table, sizes = fit.sample.table, np.bincount(labels)
    silent_execution = silence_progress(execution)

    def compare_refit(index: int) -> tuple[float, Floats]:
        execution.report_progress("measuring stability", index, _RESAMPLE_COUNT - index)
        rows = sample_rows(len(labels), max(round(_RESAMPLE_FRACTION * len(labels)), 1), seed + index + 1)
        sample = replace(fit.sample, table=replace(table, values=table.values[rows]))
        other = np.zeros_like(labels)
        with suppress(InvalidArgument):  # too few distinct rows are left
            other = (
                predict_labels(
                    fit_sample(sample, fit.configuration, silent_execution), table, silent_execution
                )
                + 1
            )
        other_sizes = np.bincount(other)
        cells, overlaps = np.unique(labels * len(other_sizes) + other, return_counts=True)
        clusters, matches = np.divmod(cells, len(other_sizes))
        jaccard = np.zeros(len(sizes))
        np.maximum.at(jaccard, clusters, overlaps / (sizes[clusters] + other_sizes[matches] - overlaps))
        return max(float(compute_agreements([labels, other])[0, 1]), 0.0), jaccard

    agreements, jaccards = zip(*execution.map_tasks(compare_refit, range(_RESAMPLE_COUNT)))
    return float(np.mean(agreements)), np.mean(jaccards, axis=0)
