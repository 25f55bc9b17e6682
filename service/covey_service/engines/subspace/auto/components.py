"""Density-connected components of a sample, each traced like DBSCAN at its own radius."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from covey_service.engines.subspace.auto.histograms import DECILE_RANGE
from covey_service.neighbors.knn import find_k_nearest
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.runtime.arrays import Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MAX_RADIUS_RATIO = 1.4  # adjacent components merge if their radii are within this factor
_MIN_NEIGHBORHOODS = 2  # minimum component size, in neighborhoods
_MAX_GAP_RADII = 2.5  # radii
_NOISE_RADII = 2.2  # a radius this much below that of the noise does not percolate through it
_MIN_ASPECT_RATIO = 3.0  # a component this elongated may be a straight segment of a shape
_MIN_DEPENDENCE = 1.35  # minimum `measure_dependence` of a shape
_PROBE_COUNT = 256


@dataclass(frozen=True, eq=False)
class DenseComponent:
    cores: Ints
    radius: float  # median distance to the last listed neighbor


@kernel
def _expand_cores(
    graph: NeighborGraph, queue_size: int, radius: float, min_neighbors: int, visited: Bools, queue: Ints
) -> int:
    """Append to `queue` the core points that are density-connected to it; return its new size.

    A core point has `min_neighbors` neighbors within `radius`.
    """
    head = 0
    while head < queue_size:
        point = queue[head]
        head += 1
        for slot in range(graph.indices.shape[1]):
            other = graph.indices[point, slot]
            if (
                graph.distances[point, slot] <= radius
                and not visited[other]
                and graph.distances[other, min_neighbors] <= radius
            ):
                queue[queue_size], visited[other] = other, True
                queue_size += 1
    return queue_size


def find_neighbors(queries: Floats, points: Floats, k: int, execution: ExecutionContext) -> NeighborGraph:
    """Return the `k` points nearest to each query; both arrays have shape (columns, points)."""
    return find_k_nearest(points.T, k, execution, queries.T)


def estimate_spreads(points: Floats) -> Floats:
    ordered, tenth = np.sort(points), points.shape[1] // 10
    spreads: Floats = np.maximum((ordered[:, -1 - tenth] - ordered[:, tenth]) / DECILE_RANGE, 1e-12)
    return spreads


def decorrelate_columns(points: Floats, axes: Sequence[int]) -> Floats:
    """Make `axes` independent by cyclic shifts; `points` (columns, points) is in random order."""
    shifted = points.copy()
    for shift_index, axis in enumerate(axes, 1):
        shifted[axis] = np.roll(points[axis], shift_index * points.shape[1] // (len(axes) + 1))
    return shifted


@dataclass(frozen=True)
class PointSample:
    points: Floats  # (columns, points)
    resolutions: Floats  # median difference between adjacent values of each column
    execution: ExecutionContext

    @classmethod
    def from_points(cls, points: Floats, execution: ExecutionContext) -> "PointSample":
        """Jitter rounded values by their resolution, so that equal values do not form components."""
        steps = [np.diff(np.unique(column_values)) for column_values in points]
        resolutions = np.array([np.median(selected) if len(selected) else 0.0 for selected in steps])
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)
        return cls(points + resolutions[:, None] * jitter, resolutions, execution)

    def take(self, indices: Ints) -> "PointSample":
        return PointSample(self.points[:, indices], self.resolutions, self.execution)

    @property
    def neighbor_count(self) -> int:
        """The number of neighbors in a density estimate."""
        return min(24, max(8, round(math.sqrt(self.points.shape[1]) / 2.2)))

    @cached_property
    def graph(self) -> NeighborGraph:
        return find_neighbors(self.points, self.points, self.neighbor_count + 1, self.execution)

    @cached_property
    def noise_radius(self) -> float:
        """The median neighborhood radius of points drawn from independent columns."""
        probes = decorrelate_columns(self.points, range(len(self.points)))[:, :_PROBE_COUNT]
        return float(
            np.median(
                find_neighbors(probes, self.points, self.neighbor_count, self.execution).distances[:, -1]
            )
        )

    def expand_cores(self, seeds: Ints, radius: float, level: float) -> Ints:
        size = self.points.shape[1]
        queue, visited = np.empty(size, np.int32), np.zeros(size, np.bool_)
        queue[: len(seeds)], visited[seeds] = seeds, True
        return queue[
            : _expand_cores(
                self.graph, len(seeds), radius, round(level * self.neighbor_count), visited, queue
            )
        ]

    def find_components(self, level: float) -> list[DenseComponent]:
        """Return the components whose surroundings fall below `level` times their density, largest first."""
        neighbors, core_distances = self.graph.indices, self.graph.distances[:, -1]
        peaks = np.flatnonzero(
            core_distances <= core_distances[neighbors[:, : self.neighbor_count // 2 + 1]].min(axis=1)
        )
        owners, radii = np.full(len(core_distances), -1), np.zeros(len(core_distances))
        for seed in peaks[np.argsort(core_distances[peaks], kind="stable")].tolist():
            self.execution.raise_if_stopped()
            if owners[seed] >= 0:
                continue
            cores = neighbors[seed]
            # The peak is denser than its component, so the radius is refitted.
            for _ in range(3):
                radius = float(np.partition(core_distances[cores], len(cores) // 2)[len(cores) // 2])
                cores = self.expand_cores(np.array([seed]), radius, level)
                adjacent = np.unique(owners[cores][owners[cores] >= 0])
                if len(adjacent):
                    break
            if not len(adjacent):
                owners[cores], radii[seed] = seed, radius
                continue
            # A few points can be much denser than their component by chance.
            is_small = np.isin(owners, adjacent).sum() < _MIN_NEIGHBORHOODS * self.neighbor_count
            if radius <= (_MAX_RADIUS_RATIO**2 if is_small else _MAX_RADIUS_RATIO) * radii[adjacent].min():
                owners[cores] = owners[np.isin(owners, adjacent)] = adjacent[0]
                radii[adjacent[0]] = radius if is_small else radii[adjacent[0]]
        components = [
            DenseComponent(np.flatnonzero(owners == seed), float(radii[seed]))
            for seed in np.unique(owners[owners >= 0])
        ]
        return sorted(
            (component for component in components if len(component.cores) >= self.neighbor_count),
            key=lambda component: -len(component.cores),
        )

    def compute_gaps(self, points: Floats, component: DenseComponent) -> Floats:
        """Return the distance from each point to `component`, in component radii."""
        gaps: Floats = (
            find_neighbors(points, self.points[:, component.cores], 1, self.execution).distances[:, 0]
            / component.radius
        )
        return gaps

    def extend_shape(
        self, component: DenseComponent, others: list[DenseComponent], level: float
    ) -> tuple[DenseComponent, list[DenseComponent]]:
        """Extend a shape through sparse stretches and short gaps; return it and the unmerged components."""
        radius = min(
            max(component.radius, self.noise_radius / _NOISE_RADII), _MAX_GAP_RADII * component.radius
        )
        # Random gaps occur in curves but not in bands. Neighbor distances grow faster on a curve.
        inner_distance, outer_distance = self.graph.distances[component.cores][
            :, [self.neighbor_count // 2, self.neighbor_count // 2 * 2]
        ].mean(axis=0)
        max_gap = np.interp(outer_distance / inner_distance, (2**0.55, 2**0.75), (1.2, _MAX_GAP_RADII))
        while True:
            component = DenseComponent(
                np.sort(self.expand_cores(component.cores, radius, level)), component.radius
            )
            joins = [
                other.radius <= _MAX_GAP_RADII * component.radius
                and self.compute_gaps(self.points[:, other.cores], component).min()
                <= max_gap * min(1, other.radius / component.radius)
                for other in others
            ]
            if not any(joins):
                return component, others
            joined = [component.cores, *(other.cores for other in compress(others, joins))]
            component = DenseComponent(np.unique(np.concatenate(joined)), component.radius)
            others = [other for other, is_merged in zip(others, joins) if not is_merged]

    def partition_shapes(
        self, components: list[DenseComponent], level: float
    ) -> tuple[list[DenseComponent], list[DenseComponent]]:
        """Return the curved or slanted shapes, and the components that belong to none."""
        shapes: list[DenseComponent] = []
        for component in list(components):
            spreads = estimate_spreads(self.points[:, component.cores])
            if component in components and (
                spreads.max() > _MIN_ASPECT_RATIO * spreads.min() or self.is_dependent(component)
            ):
                shape, remaining = self.extend_shape(
                    component, [other for other in components + shapes if other is not component], level
                )
                if self.is_dependent(shape):
                    components = [other for other in components if other in remaining]
                    shapes = [*(other for other in shapes if other in remaining), shape]
        return shapes, components

    def find_rank_shapes(self, level: float) -> list[DenseComponent]:
        """Find shapes in rank space, where any independent background is uniform."""
        ranks = self.points.argsort(axis=1).argsort(axis=1) / self.points.shape[1]
        ranked = PointSample(ranks, self.resolutions, self.execution)
        shapes = ranked.partition_shapes(ranked.find_components(level), level)[0]
        return [
            DenseComponent(shape.cores, float(np.median(self.graph.distances[shape.cores, -1])))
            for shape in shapes
        ]

    def measure_dependence(self, axes: Sequence[int]) -> float:
        """Return the ratio of neighbor distances with `axes` decorrelated and intact; 1 if independent."""
        return self.compare_distances(decorrelate_columns(self.points, axes))

    def compare_distances(self, null_points: Floats) -> float:
        """Return the neighbor distance of `null_points` in the sample, relative to the sample's own."""
        k = self.neighbor_count // 2
        observed = find_neighbors(self.points[:, :_PROBE_COUNT], self.points, k + 1, self.execution)
        expected = find_neighbors(null_points[:, :_PROBE_COUNT], self.points, k, self.execution)
        return float(expected.distances[:, -1].mean() / max(observed.distances[:, -1].mean(), 1e-12))

    def is_covered_by(self, components: list[DenseComponent]) -> bool:
        """Whether nearly all points are cores of `components`."""
        return sum(len(component.cores) for component in components) >= 0.85 * len(self.points.T)

    def is_dependent(self, component: DenseComponent) -> bool:
        return (
            len(component.cores) >= 2 * self.neighbor_count
            and self.take(component.cores).measure_dependence(range(len(self.points))) >= _MIN_DEPENDENCE
        )

    def estimate_margin(self, component: DenseComponent) -> float:
        """Return the distance beyond the cores within which density is twice that farther out."""
        # A core's distance is to the next core, as for a row outside the sample.
        nearest_two = find_neighbors(
            self.points, self.points[:, component.cores], 2, self.execution
        ).distances
        gaps = nearest_two[:, 0].copy()
        gaps[component.cores] = nearest_two[component.cores, 1]
        steps = np.arange(2, 41) / 10
        within = np.searchsorted(np.sort(gaps), steps * component.radius, side="right")
        outside = within[-1] - within[-11]  # in one radius
        return component.radius * float(steps[np.argmax((within - 2 * outside * steps)[:-10])])
