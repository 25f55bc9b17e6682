"""Fits one configuration and scores it: the step that a sweep repeats, here or on other machines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from covey.errors import InvalidArgument
from covey.sampling import sample_rows
from covey_service.engines.base import ClusteringEngine, FitDetails, State
from covey_service.engines.capabilities import SupportsCut, get_scoring_metric
from covey_service.evaluation import scores
from covey_service.runtime.arrays import Features, Ints
from covey_service.runtime.execution import ExecutionContext

_FIT_SCORES: Final = ("inertia", "bic", "aic")


@dataclass(frozen=True)
class SweepData:
    """The inputs that a sweep's trials share."""

    data: Features
    scored: Features  # the rows to score on: all of them, or a sample
    sample: Ints | slice  # their indices in `data`
    truth: Ints | None  # of the scored rows
    metrics: Sequence[str]

    @classmethod
    def from_features(
        cls, data: Features, truth: Ints | None, metrics: Sequence[str], max_scored_rows: int
    ) -> "SweepData":
        row_count = len(data.values)
        sample = sample_rows(row_count, max_scored_rows) if row_count > max_scored_rows else slice(None)
        weights = None if data.weights is None else data.weights[sample]
        scored = (
            Features(data.values[sample], data.categories, weights) if row_count > max_scored_rows else data
        )
        return cls(data, scored, sample, None if truth is None else truth[sample], metrics)


@dataclass(frozen=True)
class TrialResult:
    """The scores of one configuration. If it could not be fitted, `skipped` is the text of `error`."""

    clusters: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    skipped: str = ""
    error: InvalidArgument | None = None


def run_trials(
    sweep_data: SweepData, engines: Sequence[ClusteringEngine], execution: ExecutionContext
) -> list[TrialResult]:
    """Fit and score each of `engines`. Several must be cuts of one dendrogram, which is then built once."""
    results = []
    dendrogram: State | None = None
    for engine in engines:
        try:
            if dendrogram is not None and isinstance(engine, SupportsCut):
                labels, details = engine.cut_tree(dendrogram, engine.k, engine.threshold), FitDetails()
            else:
                fitted = engine.fit(sweep_data.data, execution)
                labels, details, dendrogram = fitted.labels, fitted.details, fitted.state
        except InvalidArgument as error:
            results.append(TrialResult(skipped=str(error), error=error.with_traceback(None)))
            continue
        fit_scores = {name: float(details[name]) for name in _FIT_SCORES if name in details}
        sample_labels = labels[sweep_data.sample].astype(np.int64)
        report = scores.compute_scores(
            sweep_data.scored,
            sample_labels,
            sweep_data.truth,
            sweep_data.metrics,
            get_scoring_metric(engine),
            execution,
            weights=sweep_data.scored.weights,
        )
        undefined = {name: reason for name, reason in report.undefined.items() if name not in fit_scores}
        results.append(
            TrialResult(
                int(labels.max()) + 1,
                report.values | fit_scores,
                undefined,
            )
        )
    return results
