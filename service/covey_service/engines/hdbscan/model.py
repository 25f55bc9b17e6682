"""The HDBSCAN engine."""

from dataclasses import dataclass

import numpy as np

from covey_service.engines.base import ClusteringEngine, FitDetails, FitResult, Predictor, State
from covey_service.engines.hdbscan.condensed_tree import CondensedTree, condense_tree
from covey_service.engines.hdbscan.prediction import HdbscanPredictor
from covey_service.engines.hdbscan.selection import FlatClustering, select_clusters
from covey_service.engines.hdbscan.space import METRICS, DistinctRows, MetricSpace, estimate_tree_memory
from covey_service.neighbors import knn
from covey_service.neighbors.reachability import MAX_TREE_COLUMNS, ReachabilityTree
from covey_service.runtime.arrays import NOISE, Features
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range

_MAX_COUNT = 2**31 - 1


def _assign_noise_rows(
    space: MetricSpace, distinct: DistinctRows, clustering: FlatClustering, execution: ExecutionContext
) -> FlatClustering:
    """Give each noise row the label of the nearest clustered row. Without a cluster, the root becomes one."""
    labels, is_noise = clustering.labels.copy(), clustering.labels == NOISE
    if is_noise.all():
        node_labels = np.append(0, clustering.node_labels[1:])
        return clustering._replace(
            labels=np.zeros_like(labels),
            node_labels=node_labels,
            birth_distances=np.zeros(1),
            peak_distances=np.zeros(1),
        )
    if is_noise.any():
        # The search breaks ties by index, so sorting by value makes it independent of the row order.
        members = np.flatnonzero(~is_noise)
        members = members[np.lexsort(distinct.points[members].T)]
        index = space.create_index(distinct.rows[members], execution)
        nearest = space.search_index(index, distinct.points[is_noise], 1, execution).indices[:, 0]
        labels[is_noise] = labels[members[nearest]]
    return clustering._replace(labels=labels)


@dataclass(frozen=True)
class HdbscanEngine(ClusteringEngine):
    """Selects the most stable clusters among those of every density."""

    min_cluster_size: int = 5
    min_points: int | None = None  # counts the row itself; None means `min_cluster_size`
    metric: str = "euclidean"
    selection: str = "eom"
    assign_noise: bool = False

    def __post_init__(self) -> None:
        require_range("min_cluster_size", self.min_cluster_size, 2, _MAX_COUNT)
        require_range("min_points", self._effective_min_points, 1, _MAX_COUNT)
        require_choice("metric", self.metric, METRICS)
        require_choice("selection", self.selection, ("eom", "leaf"))

    @property
    def _effective_min_points(self) -> int:
        return self.min_cluster_size if self.min_points is None else self.min_points

    @property
    def accepts_weights(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        return estimate_tree_memory(row_count, column_count)

    def estimate_prediction_bytes(self, cluster_count: int) -> int:
        return 8

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        space, min_points = MetricSpace(self.metric), int(self._effective_min_points)
        total_weight = len(data.values) if data.weights is None else data.weights.sum()
        parameter = "min_cluster_size" if self.min_points is None else "min_points"
        extent = f"has only {total_weight} rows" if data.weights is None else f"weighs only {total_weight:g}"
        require(
            min_points <= total_weight,
            f"{parameter} is {min_points}, but the table {extent}; lower {parameter}",
            parameter=parameter,
        )
        distinct = space.merge_duplicates(data, execution)
        spanning_tree, weights = space.build_tree(distinct, min_points, execution), distinct.get_weights()
        execution.report_progress("selecting")
        tree, clustering = self.cluster_tree(distinct, spanning_tree, execution)
        state = {
            "rows": distinct.rows,
            "weights": weights,
            "core_distances": spanning_tree.core_distances,
            "labels": clustering.labels,
            "probabilities": clustering.probabilities,
            "birth_distances": clustering.birth_distances,
            "peak_distances": clustering.peak_distances,
        }
        details: FitDetails = {
            "probabilities": distinct.expand_values(clustering.probabilities),
            "outlier_scores": distinct.expand_values(clustering.outlier_scores),
            "tree_parents": tree.parents,
            "tree_sizes": np.rint(np.minimum(clustering.node_sizes, 2.0**62)).astype(np.int64),
            "tree_labels": clustering.node_labels,
            "tree_birth_distances": tree.birth_distances,
            "tree_death_distances": tree.death_distances,
        }
        return FitResult(distinct.expand_values(clustering.labels), state, details)

    def cluster_tree(
        self, distinct: DistinctRows, spanning_tree: ReachabilityTree, execution: ExecutionContext
    ) -> tuple[CondensedTree, FlatClustering]:
        """Condense the tree of `distinct`, built with this `min_points`, and select its clusters."""
        tree = condense_tree(spanning_tree, distinct.get_weights(), self.min_cluster_size)
        clustering = select_clusters(tree, self.selection)
        if self.assign_noise:
            clustering = _assign_noise_rows(MetricSpace(self.metric), distinct, clustering, execution)
        return tree, clustering

    def create_predictor(self, state: State) -> Predictor:
        return HdbscanPredictor(
            MetricSpace(self.metric), int(self._effective_min_points), self.assign_noise, state
        )

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        # Two groups that no neighbor list connects, so the spanning tree must search again.
        for column_count in (1, MAX_TREE_COLUMNS + 1):
            values = np.r_[0.0:10, 100.0:110][:, None].repeat(column_count, axis=1)
            cls().fit(Features.from_numeric(values), execution)
        knn.warm_up(execution)
