"""Starts a refit from the clusters that its base model predicts."""

from contextlib import suppress

import numpy as np

from covey.errors import InvalidArgument
from covey_service.engines.base import ClusteringEngine, FitResult
from covey_service.engines.capabilities import SupportsInitialCenters, SupportsInitialLabels
from covey_service.models.builder import count_clusters
from covey_service.models.engine_factory import EngineSpec, create_clustering_engine
from covey_service.models.fitted_model import ModelPrediction
from covey_service.preprocessing.column_statistics import compute_statistics
from covey_service.runtime.arrays import Features, Ints
from covey_service.runtime.execution import ExecutionContext

# A warm start can stay in a poor optimum after the population changes. It is given up if a fit from scratch
# lowers the variance within the clusters by this fraction.
_MIN_IMPROVEMENT = 0.05


def draw_initial_labels(previous: ModelPrediction) -> Ints:
    """Draw each row's cluster by its probabilities: the most probable would shrink overlapping components."""
    if previous.probabilities is None:
        return previous.labels
    thresholds = np.random.default_rng(0).random((len(previous.labels), 1))
    labels: Ints = (previous.probabilities.cumsum(axis=1) > thresholds).argmax(axis=1)
    return labels


def prefer_warm_start(
    spec: EngineSpec,
    engine: ClusteringEngine,
    features: Features,
    cold_result: FitResult,
    previous_labels: Ints,
    execution: ExecutionContext,
) -> FitResult:
    """Return the fit that starts from `previous_labels`, unless `cold_result` is clearly better."""
    previous_ids, labels = np.unique(previous_labels, return_inverse=True)
    if len(previous_ids) != count_clusters(cold_result):
        return cold_result
    cold_details = cold_result.details
    with suppress(InvalidArgument):  # such as a singular covariance, from this start alone
        if isinstance(engine, SupportsInitialLabels):
            result = engine.fit_from_labels(features, labels, execution)
            gain = cold_details["log_likelihood"] - result.details["log_likelihood"]
            return cold_result if 2 * gain > _MIN_IMPROVEMENT * features.values.shape[1] else result
        if isinstance(engine, SupportsInitialCenters) and not engine.accepts_categories:
            centers = compute_statistics(
                features.values, features.categories, labels, len(previous_ids), execution, features.weights
            ).means[:-1]
            warm_spec = EngineSpec(spec.kind, {**spec.parameters, "centers": centers})
            result = create_clustering_engine(warm_spec).fit(features, execution)
            is_worse = cold_details["inertia"] < (1 - _MIN_IMPROVEMENT) * result.details["inertia"]
            return cold_result if is_worse else result
    return cold_result
