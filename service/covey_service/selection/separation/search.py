"""Generates the candidate partitions of one table, and measures each on one shared graph."""

import functools
import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.base import ClusteringEngine
from covey_service.engines.hdbscan.space import MetricSpace
from covey_service.engines.lumbermark.model import MIN_POINTS
from covey_service.engines.mixture import GaussianMixtureEngine
from covey_service.engines.spectral import SpectralEngine
from covey_service.runtime.arrays import Features, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.separation.graph import MutualGraph
from covey_service.selection.separation.mixtures import MixtureChoice, choose_mixture
from covey_service.selection.separation.partitions import (
    Partition,
    fit_kmeans_partitions,
    iter_tree_partitions,
)
from covey_service.selection.ties import spread_ties

_MIN_ROWS_PER_CLUSTER, _MAX_CLUSTERS, _MAX_GIVEN_CLUSTERS = 10, 100, 200
_MIN_CLUSTER_FRACTION, _MIN_CLUSTER_ROWS = 0.01, 5
_MAX_SMALL_CLUSTER_RATIO = 0.3  # the cut ratio up to which a cluster is clearly separated
# A spatial table has few columns, all continuous and in one unit, so its density can be estimated.
_MAX_SPATIAL_COLUMNS, _MIN_SPATIAL_LEVELS = 3, 16
_MIN_RANGE = 1e-100  # of a column; squared distances underflow far below this
_MAX_MIXTURE_COMPONENTS, _SPECTRAL_NEIGHBORS = 12, 10
_ENGINES: dict[str, type[ClusteringEngine]] = {
    "gaussian_mixture": GaussianMixtureEngine,
    "spectral": SpectralEngine,
}


class MeasuredPartition(NamedTuple):
    partition: Partition  # with a label for each distinct row
    cluster_count: int
    entropy: float  # of the cluster sizes, in nats
    overlap: float  # the mean root of the cut ratios, weighted by the clusters' terms of the entropy


class PartitionSearch:
    """The candidates for one table. Each is fitted once, when it is first needed."""

    def __init__(
        self,
        data: Features,
        k: int | None,
        min_cluster_size: float | None,
        seed: int,
        execution: ExecutionContext,
        has_common_unit: bool,
    ) -> None:
        self.k, self.distinct = k, MetricSpace("euclidean").merge_duplicates(data, execution)
        self._data, self._min_cluster_size, self._seed, self._execution = (
            data,
            min_cluster_size,
            seed,
            execution,
        )
        varying = self.distinct.points[:, np.ptp(self.distinct.points, axis=0) > _MIN_RANGE]
        self._points = Features.from_numeric(spread_ties(varying, np.random.default_rng(seed)))
        max_k = int(min(len(varying), self.distinct.get_weights().sum()) // _MIN_ROWS_PER_CLUSTER)
        self._ks = range(2, min(max_k, _MAX_CLUSTERS) + 1) if k is None else range(k, k + 1)
        self._min_fraction = min(_MIN_CLUSTER_FRACTION, 0.5 / (k or 1))
        # In a single column, any random gap cuts the graph.
        self.is_feasible = varying.shape[1] > 1 and 2 <= (k or 2) <= min(max_k, _MAX_GIVEN_CLUSTERS)
        self.is_spatial = (
            has_common_unit
            and varying.shape[1] <= _MAX_SPATIAL_COLUMNS
            and all(len(np.unique(column)) >= _MIN_SPATIAL_LEVELS for column in varying.T)
        )
        self._graphs: dict[float, MutualGraph] = {}
        self._measured: dict[float, list[MeasuredPartition]] = {}
        self._mixture: MixtureChoice | None = None
        self._mixture_partition: Partition | None = None

    def _get_graph(self, neighbor_factor: float) -> MutualGraph:
        """The largest random gap in a cluster grows with log(row_count), so the neighbor count does too."""
        if neighbor_factor not in self._graphs:
            points = self._points.values
            neighbor_count = round(neighbor_factor * math.log(len(points)))
            self._graphs[neighbor_factor] = MutualGraph.from_points(points, neighbor_count, self._execution)
        return self._graphs[neighbor_factor]

    @functools.cached_property
    def _first_rows(self) -> Ints | slice:
        inverse = self.distinct.inverse
        return slice(None) if inverse is None else np.unique(inverse, return_index=True)[1]

    def _fit_partition(self, kind: str, **parameters: bool | int | float | str) -> Partition:
        engine = _ENGINES[kind](**parameters)
        labels = engine.fit(self._data, self._execution).labels
        return Partition(kind, parameters, labels[self._first_rows], engine.has_likelihood)

    @functools.cached_property
    def _partitions(self) -> list[Partition]:
        """The simplest models come first, since the first of several equal partitions is kept."""
        partitions, k, seed = [], self.k, self._seed
        if self.is_spatial:
            for partition in fit_kmeans_partitions(self._data, self._ks, seed, self._execution):
                partitions.append(partition._replace(labels=partition.labels[self._first_rows]))
        if self.is_spatial and k is not None:
            partitions.append(self._fit_partition("gaussian_mixture", k=k, seed=seed))
        min_points_values = (MIN_POINTS, 2) if self.is_spatial else (MIN_POINTS,)
        partitions += iter_tree_partitions(self.distinct, self._ks, min_points_values, self._execution)
        if k is not None:
            partitions.append(self._fit_partition("spectral", k=k, neighbors=_SPECTRAL_NEIGHBORS, seed=seed))
        return partitions

    def _measure_partition(self, partition: Partition, graph: MutualGraph) -> MeasuredPartition | None:
        """Return None if the number of clusters is wrong, or if one is too small."""
        row_counts = np.bincount(partition.labels)
        if len(row_counts) < 2 or self.k not in (None, len(row_counts)) or row_counts.min() < 2:
            return None
        sizes = np.bincount(partition.labels, self.distinct.get_weights())
        fractions, ratios = sizes / sizes.sum(), graph.compute_cut_ratios(partition.labels)
        if self._min_cluster_size is None:
            is_allowed = (fractions >= self._min_fraction) & (row_counts >= _MIN_CLUSTER_ROWS)
            is_allowed |= (ratios <= _MAX_SMALL_CLUSTER_RATIO) & (row_counts >= _MIN_ROWS_PER_CLUSTER)
        else:
            is_allowed = sizes >= self._min_cluster_size
        if not is_allowed.all():
            return None
        terms = -fractions * np.log(fractions)
        overlap = float(np.average(np.sqrt(ratios), weights=terms))
        return MeasuredPartition(partition, len(sizes), float(terms.sum()), overlap)

    def measure_partitions(self, neighbor_factor: float) -> list[MeasuredPartition]:
        """Return the admissible partitions, measured with `neighbor_factor` * log(row_count) neighbors."""
        if neighbor_factor not in self._measured:
            measure = functools.partial(self._measure_partition, graph=self._get_graph(neighbor_factor))
            self._measured[neighbor_factor] = list(
                filter(None, self._execution.map_tasks(measure, self._partitions))
            )
        return self._measured[neighbor_factor]

    def choose_mixture(self, neighbor_factor: float) -> MixtureChoice:
        """Return the best mixture of a spatial table, among small ones and that of k-means' best k."""
        if self._mixture is None:
            ks = {int(self._partitions[0].parameters["k"])}
            if self.k is None:
                ks.update(range(1, min(self._ks[-1], _MAX_MIXTURE_COMPONENTS) + 1))
            neighbors = self._get_graph(neighbor_factor).neighbors
            self._mixture = choose_mixture(
                self._points, neighbors, sorted(ks), self._min_fraction, self._seed, self._execution
            )
        return self._mixture

    def measure_mixture(self, neighbor_factor: float) -> MeasuredPartition | None:
        if self._mixture_partition is None:
            parameters = self.choose_mixture(neighbor_factor).parameters
            self._mixture_partition = self._fit_partition("gaussian_mixture", **parameters)
        return self._measure_partition(self._mixture_partition, self._get_graph(neighbor_factor))
