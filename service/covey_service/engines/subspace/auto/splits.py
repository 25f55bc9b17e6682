"""Recursive splits of the table along hyperplanes of low density.

The search for a direction is projection pursuit for a minimum-density hyperplane (Pavlidis, Hofmeyr and
Tasoulis, JMLR 2016). Half-spaces keep a log-concave density log-concave, and so does projection: correlation
alone gives no valley at any depth.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from covey_service.engines.subspace.auto.hyperplanes import FeatureMap, HalfSpace
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

MIN_VALLEY_EVIDENCE = 3.5  # nats
# Uncorrelated features offer many more directions, and a projection on one of them can be flat.
_UNCORRELATED_PENALTY = 3.0  # nats
_MIN_VARIANCE_GAIN = 2.0  # of a projection on correlated features, relative to independent ones
_KMEANS_DOUBLINGS = 3
_MAX_VALLEY_RATIO = 0.8  # density in a valley, relative to the lower peak
_MIN_SIDE_ROWS, _MIN_SIDE_FRACTION = 10, 0.02
_BANDWIDTHS = (0.12, 0.25)  # in deviations of the projection
_GRID_SIZE = 160
_MAX_COMPONENTS = 24
_PURSUIT_ROWS = 4000
_SOFTNESS_SCHEDULE = np.geomspace(1.0, 0.5, 20, dtype=np.float32)
_MIN_RIDGE = 0.3
_RIDGE_PER_FEATURE = 1.5  # times features / rows: the noise variance that masks an overfitted valley
_MIN_DEVIATION = 0.3  # a feature is magnified by at most the inverse of this within a node


class Valley(NamedTuple):
    evidence: float  # nats, that the density is below that of the lower adjacent peak
    position: float
    peak_ratios: tuple[float, float]  # density of the peaks below and above it, relative to its own


class Split(NamedTuple):
    """A hyperplane that divides the rows of a node."""

    path: tuple[HalfSpace, ...]  # the half-spaces that bound the node
    rows: Ints
    half_space: HalfSpace
    projections: Floats  # of `rows`
    noise: float  # deviation by which `projections` are smoothed
    valley: Valley

    def iter_sides(self) -> Iterator[tuple[tuple[HalfSpace, ...], Ints]]:
        """Yield the path and the rows of the lower side, then of the upper side."""
        yield (
            (*self.path, self.half_space.get_complement()),
            self.rows[self.projections < self.valley.position],
        )
        yield (*self.path, self.half_space), self.rows[self.projections > self.valley.position]


def find_deepest_valley(projections: Floats, noise: float, min_rows: float) -> Valley:
    """Return the most significant minimum of a kernel density estimate with `min_rows` on each side."""
    best = Valley(0.0, 0.0, (1.0, 1.0))
    projections = projections[~np.isnan(projections)]
    if len(projections) < 2 * min_rows or (step := np.ptp(projections) / (_GRID_SIZE - 1)) < 1e-9:
        return best
    start = projections.min()
    histogram = np.bincount(np.rint((projections - start) / step).astype(np.int64), minlength=_GRID_SIZE)
    cumulative = histogram.cumsum()
    is_allowed = np.minimum(cumulative, len(projections) - cumulative) >= min_rows
    for bandwidth in np.hypot(np.multiply(_BANDWIDTHS, projections.std()), noise):
        # With this kernel height, a smoothed count has the variance of a Poisson count.
        weights = np.sqrt(2) * np.exp(-0.5 * (np.arange(1 - _GRID_SIZE, _GRID_SIZE) * step / bandwidth) ** 2)
        counts = np.convolve(histogram, weights, "valid") + 1e-9
        left_peaks, right_peaks = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
        peaks = np.minimum(left_peaks, right_peaks)
        evidence = peaks * np.log(2 * peaks / (peaks + counts)) + counts * np.log(
            2 * counts / (peaks + counts)
        )
        evidence *= is_allowed & (counts < _MAX_VALLEY_RATIO * peaks)
        index = evidence.argmax()
        if evidence[index] > best.evidence:
            ratios = (
                (left_peaks[index] + 1) / (counts[index] + 1),
                (right_peaks[index] + 1) / (counts[index] + 1),
            )
            best = Valley(evidence[index], start + index * step, ratios)
    return best


def _estimate_steps(features: Floats) -> Floats:
    """Return each feature's distance from its most frequent value to the values around it.

    It is near 0 for a continuous feature, the step of a rounded one, and the distance from a point mass to
    the other rows. Smoothing by half of it removes the valleys that one feature's ties would cause.
    """
    steps = np.zeros(len(features))
    for index, feature in enumerate(features[:, :_PURSUIT_ROWS]):
        values, counts = np.unique(feature[~np.isnan(feature)], return_counts=True)
        if len(values) > 1:
            rank = counts.max() + min(counts.max(), counts.sum() - counts.max()) // 2
            steps[index] = np.partition(np.abs(feature - values[counts.argmax()]), rank)[rank]
    return steps


def _find_principal_axes(points: Floats) -> tuple[Floats, Floats]:
    """Return the leading variances and axes of centered `points`, (features, rows), by subspace iteration."""
    basis = np.eye(len(points), dtype=np.float32)
    if len(points) > 4 * _MAX_COMPONENTS:
        basis = points[:, : 2 * _MAX_COMPONENTS]
        for _ in range(3):
            basis = np.linalg.qr(points @ (points.T @ basis))[0]
    reduced = basis.T @ points
    variances, axes = np.linalg.eigh(reduced @ reduced.T / points.shape[1])
    return variances[::-1][:_MAX_COMPONENTS].clip(0), basis @ axes[:, ::-1][:, :_MAX_COMPONENTS]


def _create_initial_labels(points: Floats) -> Floats:
    """Return (starts, rows) indicators of one side: the signs of principal axes, and k-means clusters.

    The k-means centers double by division along each cluster's principal axis. Unlike a random start, that
    changes little when a few rows do.
    """
    labels, members = [(points[1:4] > 0).astype(np.float32)], np.ones((1, points.shape[1]), np.float32)
    centers = np.zeros((1, len(points)), np.float32)
    for _ in range(_KMEANS_DOUBLINGS):
        residuals = points - centers.T @ members
        scatters = np.array([residuals[:, mask] @ residuals[:, mask].T for mask in members > 0])
        offsets = 0.01 * np.linalg.eigh(scatters)[1][:, :, -1]
        centers = np.concatenate([centers - offsets, centers + offsets])
        for _ in range(6):
            nearest = (centers @ points - (centers**2).sum(axis=1, keepdims=True) / 2).argmax(axis=0)
            members = (nearest == np.arange(len(centers))[:, None]).astype(np.float32)
            centers = members @ points.T / members.sum(axis=1, keepdims=True).clip(1)
        labels.append(members)
    return np.concatenate(labels)


def _pursue_directions(whitened: Floats, labels: Floats) -> Floats:
    """Return a unit direction per row of `labels`, at a local minimum of the normalized cut.

    With soft sides s = tanh((direction @ point - offset) / softness), the objective is
    mean(1 - s**2) / (1 - mean(s)**2): the density at the hyperplane over the balance of the sides.
    """
    sizes = labels.mean(axis=1, keepdims=True).clip(0.01, 0.99)
    directions = labels @ whitened.T / whitened.shape[1]
    norms = np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    directions, offsets = directions / norms, norms * (1 / sizes - 1 / (1 - sizes)) / 2
    for softness in _SOFTNESS_SCHEDULE:
        sides = np.tanh((directions @ whitened - offsets) / softness)
        slopes, balance = 1 - sides * sides, sides.mean(axis=1, keepdims=True)
        density = slopes.mean(axis=1, keepdims=True) + 1e-3
        descent = slopes * (sides / density - balance / (1.001 - balance**2)) * (softness / sides.shape[1])
        directions += descent @ whitened.T
        norms = np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
        directions, offsets = directions / norms, (offsets - descent.sum(axis=1, keepdims=True)) / norms
    return np.asarray(directions)


def _find_split(
    features: Floats, step_factors: Floats, path: tuple[HalfSpace, ...], rows: Ints, min_rows: float
) -> Split:
    """Return the split of `rows` with the most significant valley; `features` is (features, rows)."""
    is_observed = ~np.isnan(features)
    means = np.nansum(features, axis=1) / is_observed.sum(axis=1).clip(1)
    centered = np.where(is_observed, features - means[:, None], 0)[:, :_PURSUIT_ROWS]
    deviations = centered.std(axis=1).clip(_MIN_DEVIATION)
    steps = _estimate_steps(features) * step_factors
    noise_variance = _RIDGE_PER_FEATURE * len(features) / centered.shape[1]
    # Dividing by the deviation of the noise turns ridge regularization into adding 1 to each variance.
    noise_scales = np.sqrt((_MIN_RIDGE + noise_variance) * deviations**2 + steps**2 / 4)
    points = (centered / noise_scales[:, None]).astype(np.float32)
    variances, axes = _find_principal_axes(points)
    components, whitening = axes.T @ points, 1 / np.sqrt(variances + 1)
    directions = _pursue_directions(components * whitening[:, None], _create_initial_labels(components))
    candidates = directions * whitening @ axes.T / noise_scales
    # The largest variance that independent features give by chance.
    chance_gain = (1 + np.sqrt(len(features) / centered.shape[1])) ** 2
    splits = []
    for weights, covariances in zip(candidates, candidates @ centered @ centered.T):
        half_space = HalfSpace(weights, means, weights * covariances / (weights @ covariances + 1e-12), 0.0)
        projections = half_space.compute_projections(features)
        independent_variance = ((weights * deviations) ** 2).sum()
        noise = np.sqrt(((weights * steps) ** 2).max() / 4 + noise_variance * independent_variance)
        valley = find_deepest_valley(projections, noise, min_rows)
        variance_gain = weights @ covariances / centered.shape[1] / (independent_variance + 1e-12)
        penalty = np.interp(variance_gain / chance_gain, (1, _MIN_VARIANCE_GAIN), (_UNCORRELATED_PENALTY, 0))
        valley = valley._replace(evidence=valley.evidence - penalty)
        half_space = half_space._replace(threshold=valley.position)
        splits.append(Split(path, rows, half_space, projections, noise, valley))
    return max(splits, key=lambda split: split.valley.evidence)


def compute_min_side_rows(row_count: int) -> float:
    return max(_MIN_SIDE_ROWS, _MIN_SIDE_FRACTION * row_count)


def find_splits(
    features: Floats, feature_map: FeatureMap, rows: Ints, min_evidence: float, execution: ExecutionContext
) -> list[Split]:
    """Split `rows` of `features`, (features, rows), recursively. A split precedes those of its sides."""
    # A change of category changes two indicators.
    step_factors = np.bincount(feature_map.columns)[feature_map.columns].clip(max=2).astype(np.float64)
    min_rows, splits = compute_min_side_rows(len(rows)), list[Split]()
    nodes: list[tuple[tuple[HalfSpace, ...], Ints]] = [((), rows)] if len(features) else []
    while nodes := [node for node in nodes if len(node[1]) >= 3 * min_rows]:
        level = execution.map_tasks(
            lambda node: _find_split(features[:, node[1]], step_factors, *node, min_rows), nodes
        )
        level = [split for split in level if split.valley.evidence >= min_evidence]
        splits += level
        nodes = [side for split in level for side in split.iter_sides()]
    return splits
