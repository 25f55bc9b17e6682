"""The DBSCAN engine.

The paper assigns a border row to whichever cluster reaches it first. Here it joins its nearest core row, the
lowest row index on a tie, so that the result does not depend on the processing order and Predict agrees with
it.
"""

import math
from dataclasses import dataclass

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import (
    ClusteringEngine,
    EnginePrediction,
    FitResult,
    Predictor,
    State,
    get_state_array,
)
from covey_service.engines.dbscan.labeling import label_rows, label_rows_by_tiles
from covey_service.neighbors import distance_kernels, haversine, kdtree, radius
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, FittedMetric, convert_squared_distances
from covey_service.neighbors.tree_search import TreeSearch
from covey_service.runtime.arrays import NOISE, Features, Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range

_MAX_MIN_POINTS = 2**31 - 1
# These increase with the Euclidean distance between the transformed rows.
_EUCLIDEAN_TREE_METRICS = ("euclidean", "cosine", "haversine")
_TILE_METRICS = ("manhattan", *CATEGORICAL_METRICS)


def require_eps(eps: float) -> None:
    require(0 < eps < math.inf, f"eps must be a positive, finite distance, not {eps}", parameter="eps")


def require_min_points(min_points: int) -> None:
    require_range("min_points", min_points, 1, _MAX_MIN_POINTS)


def _transform_rows(metric: FittedMetric, values: Matrix) -> Matrix:
    return metric.transform_rows(as_float64(values))


def _predict_noise(values: Matrix, _: ExecutionContext) -> EnginePrediction:
    return EnginePrediction(np.full(len(values), NOISE), np.full(len(values), np.inf))


@dataclass(frozen=True)
class DbscanEngine(ClusteringEngine):
    """DBSCAN. `eps` is in the units of `metric`: kilometers for haversine."""

    eps: float
    min_points: int = 5
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        require_eps(self.eps)
        require_min_points(self.min_points)
        require_choice("metric", self.metric, _EUCLIDEAN_TREE_METRICS + _TILE_METRICS)

    @property
    def accepts_categories(self) -> bool:
        return self.metric in CATEGORICAL_METRICS

    @property
    def accepts_weights(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        if self.metric == "euclidean":
            return (row_count + 64) * (32 * column_count + 112)
        # Haversine adds a column, and each thread has tile buffers.
        buffer_bytes = THREAD_COUNT * 8 * radius.LEAF_ROWS * (column_count + 2 * radius.LEAF_ROWS)
        return (row_count + 64) * (48 * (column_count + 1) + 112) + buffer_bytes

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        metric, min_points = FittedMetric.from_features(self.metric, data), int(self.min_points)
        values = data.values if self.metric == "euclidean" else _transform_rows(metric, data.values)
        if self.metric in _TILE_METRICS:
            labels, is_core, _ = label_rows_by_tiles(
                metric.code, values, float(self.eps), min_points, data.weights, execution
            )
        else:
            scaled_eps, scale = self._compute_tree_radius()
            tree = kdtree.build_tree(
                values if scale == 1 else as_float64(values) * scale, radius.LEAF_ROWS, execution
            )
            labels, is_core, _ = label_rows(
                tree, scaled_eps, min_points, execution, report_progress=True, weights=data.weights
            )
        core_rows = np.flatnonzero(is_core)
        state = {"cores": data.values.take(core_rows, axis=0), "labels": labels.take(core_rows)}
        if self.metric == "gower":
            state["ranges"] = metric.ranges
        return FitResult(labels, state)

    def _compute_tree_radius(self) -> tuple[float, float]:
        """Return `eps` as a scaled Euclidean distance between transformed rows, and the underflow scale."""
        length = self.eps
        if self.metric != "euclidean":
            length = (
                math.sqrt(2 * self.eps) if self.metric == "cosine" else haversine.convert_to_chord(self.eps)
            )
            # Round up, so that the square does not fall below that of the exact chord. The computed chord
            # between antipodal unit vectors can exceed 2.
            length = math.nextafter(length, math.inf) if length < 2 else 3.0
        scale = radius.compute_underflow_scale(length)
        return length * scale, scale

    def create_predictor(self, state: State) -> Predictor:
        cores = as_float64(get_state_array(state, "cores", "f", None, None))
        labels = get_state_array(state, "labels", "i", len(cores), within=range(len(cores))).astype(np.int64)
        ranges: Floats = np.empty((0, cores.shape[1]))
        if self.metric == "gower":
            ranges = as_float64(get_state_array(state, "ranges", "f", 2, cores.shape[1]))
        require(
            cores.shape[1] > 0
            and (~np.isinf(cores) if self.accepts_categories else np.isfinite(cores)).all(),
            "the model's cores must be finite rows",
            reason=Reason.INVALID_MODEL,
        )
        require(
            np.isfinite(ranges).all() and (ranges[1:] > 0).all(),
            "the model's ranges must be finite and positive",
            reason=Reason.INVALID_MODEL,
        )
        metric = FittedMetric(self.metric, ranges)
        if not len(cores):
            predict_transformed: Predictor = _predict_noise
        elif self.metric in _TILE_METRICS:
            predict_transformed = self._create_tile_predictor(
                metric.code, _transform_rows(metric, cores), labels
            )
        else:
            predict_transformed = self._create_tree_predictor(
                metric.code, _transform_rows(metric, cores), labels
            )
        return lambda values, execution: predict_transformed(_transform_rows(metric, values), execution)

    def _create_tile_predictor(self, metric_code: int, cores: Matrix, labels: Ints) -> Predictor:
        panels = distance_kernels.pack_panels(cores)

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            nearest_cores, distances = distance_kernels.find_nearest(
                metric_code, values, panels, len(labels), execution
            )
            return EnginePrediction(np.where(distances <= self.eps, labels[nearest_cores], NOISE), distances)

        return predict

    def _create_tree_predictor(self, metric_code: int, cores: Matrix, labels: Ints) -> Predictor:
        scaled_eps, scale = self._compute_tree_radius()
        radii = np.full(len(cores), np.inf)  # noise rows get a distance too
        core_search = TreeSearch(cores, radii, scale, ExecutionContext())

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            nearest_cores, squared_distances = core_search.find_nearest(values, execution)
            distances: Floats
            if self.metric == "euclidean":
                distances = np.sqrt(squared_distances) / scale
            else:
                distances = convert_squared_distances(metric_code, squared_distances / scale / scale)
            return EnginePrediction(
                np.where(squared_distances <= scaled_eps * scaled_eps, labels[nearest_cores], NOISE),
                distances,
            )

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        values = np.arange(512.0 * 8).reshape(512, 8)  # the smallest shape that uses the prefilter
        for engine in (cls(100.0, 3), cls(100.0, 3, "manhattan")):
            engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)(
                values, execution
            )
