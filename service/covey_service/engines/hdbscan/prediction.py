"""Labels for new rows, from the condensed tree of the training rows, which stays unchanged."""

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import EnginePrediction, State, get_state_array
from covey_service.engines.hdbscan.space import MetricSpace, get_state_rows
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.runtime.arrays import NOISE, Floats, Ints, Matrix, as_float64, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_width

_BLOCK_NEIGHBORS = 1 << 16  # in one search, so that memory does not grow with `min_points`


def _get_magnitudes(state: State, key: str, length: int | None) -> Floats:
    values = as_float64(get_state_array(state, key, "f", length))
    require(
        ((values >= 0) & (values < np.inf)).all(),
        f"the model's {key} array has a negative or non-finite value",
        reason=Reason.INVALID_MODEL,
    )
    return values


class HdbscanPredictor:
    """A new row joins the tree at its nearest training row by mutual reachability, among its `min_points`
    nearest. It is in that row's cluster if it joins below the cluster's birth distance. A row that equals a
    training row takes that row's label and strength.
    """

    def __init__(self, space: MetricSpace, min_points: int, assign_noise: bool, state: State) -> None:
        rows = get_state_rows(state)
        self._space, self._min_points, self._assign_noise = space, min_points, assign_noise
        self._row_count, self._column_count = rows.shape
        birth_distances = _get_magnitudes(state, "birth_distances", None)
        self._labels = as_int64(
            get_state_array(state, "labels", "i", len(rows), within=range(NOISE, len(birth_distances)))
        )
        # NOISE indexes the appended entries.
        self._birth_distances = np.append(birth_distances, 0.0)
        self._peak_distances = np.append(_get_magnitudes(state, "peak_distances", len(birth_distances)), 0.0)
        self._core_distances = _get_magnitudes(state, "core_distances", len(rows))
        self._probabilities = _get_magnitudes(state, "probabilities", len(rows))
        self._weights = _get_magnitudes(state, "weights", len(rows))
        self._index = space.create_index(rows, ExecutionContext())

    def _label_queries(self, graph: NeighborGraph) -> tuple[Ints, Floats, Floats]:
        """Return the labels, distances and strengths of the queries that have these neighbors."""
        queries, (indices, distances) = np.arange(len(graph.indices)), graph
        # The new row weighs 1 itself. Without enough weight, the last neighbor stands for the core distance.
        core_ranks = (self._weights[indices].cumsum(axis=1)[:, :-1] < self._min_points - 1).sum(axis=1)
        reachabilities = np.maximum(
            np.maximum(distances, self._core_distances[indices]), distances[queries, core_ranks, None]
        )
        is_training_row = distances[:, 0] == 0
        ranks = np.where(is_training_row, 0, reachabilities.argmin(axis=1))
        neighbors, reachability = indices[queries, ranks], reachabilities[queries, ranks]
        labels, strengths = self._labels[neighbors], self._probabilities[neighbors]
        peak_distances = self._peak_distances[labels]
        is_weaker = ~is_training_row & (reachability * strengths > peak_distances)
        np.divide(peak_distances, reachability, out=strengths, where=is_weaker)
        is_outside = ~is_training_row & (reachability >= self._birth_distances[labels])
        strengths[is_outside] = 0.0
        if self._assign_noise:
            ranks[strengths == 0] = 0
            labels = self._labels[indices[queries, ranks]]
        else:
            labels[is_outside] = NOISE
        return labels, distances[queries, ranks], strengths

    def __call__(self, values: Matrix, execution: ExecutionContext) -> EnginePrediction:
        require_width(values, self._column_count)
        points, k = self._space.transform_rows(values), min(self._min_points, self._row_count)
        labels, distances, strengths = (
            np.empty(len(points), np.int64),
            np.empty(len(points)),
            np.empty(len(points)),
        )

        def predict_block(start: int, stop: int) -> None:
            graph = self._space.search_index(self._index, points[start:stop], k, execution)
            labels[start:stop], distances[start:stop], strengths[start:stop] = self._label_queries(graph)

        execution.map_blocks(predict_block, len(points), max(1, _BLOCK_NEIGHBORS // k))
        return EnginePrediction(labels, distances, strengths=strengths)
