"""The lattice searches on full distance matrices. A result maps each subspace to its clusters' rows."""

import itertools
import math

import numpy as np

from tests.reference.dbscan import compute_squared_distances, fit_dbscan


def list_subspaces(column_count):
    return [
        columns
        for dimension in range(1, column_count + 1)
        for columns in itertools.combinations(range(column_count), dimension)
    ]


def group_rows(labels):
    return [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]


def to_cluster_set(result):
    return {(columns, tuple(rows.tolist())) for columns, clusters in result.items() for rows in clusters}


def list_clusters(clusters):
    """Convert `SubspaceClusters` to (columns, rows) tuples, the elements of `to_cluster_set`."""
    return [
        (tuple(columns.tolist()), tuple(rows.tolist()))
        for columns, rows in zip(clusters.columns, clusters.rows)
    ]


def run_subclu(values, eps, min_points):
    return {
        columns: group_rows(fit_dbscan(values[:, columns], eps, min_points)[0])
        for columns in list_subspaces(values.shape[1])
    }


def run_mdc(values, eps, min_points, delta, max_growth):
    squared_distances = compute_squared_distances(values, values)
    radii = [eps * (0.5 + step * delta) for step in range(math.floor((max_growth - 0.5) / delta + 1e-9) + 1)]
    labels, is_unassigned = np.full(len(values), -1), np.ones(len(values), bool)
    if len(values) < min_points:
        return labels
    core_distances = np.sort(squared_distances)[:, min_points - 1]
    core_distances[core_distances > radii[-1] * radii[-1]] = np.inf
    members = []  # of a cluster whose seed was an outlier
    while is_unassigned.any():
        seed = min(members or np.flatnonzero(is_unassigned), key=lambda row: (core_distances[row], row))
        radius = next(
            (r for r in radii if (squared_distances[seed, is_unassigned] <= r * r).sum() >= min_points), None
        )
        members = []
        if radius is None:
            is_unassigned[seed] = False
            continue
        adjacency = (squared_distances <= radius * radius) & is_unassigned
        cluster = [seed]
        for row in cluster:
            if adjacency[row].sum() >= min_points:
                cluster += sorted(set(np.flatnonzero(adjacency[row])) - set(cluster))
        others = cluster[1:]
        distances = np.sqrt(squared_distances[np.ix_(others, others)])[np.triu_indices(len(others), 1)]
        if radius > radii[0] and len(others) >= 2 and distances.mean() < radius:
            is_unassigned[seed], members = False, others
        else:
            labels[cluster], is_unassigned[cluster] = labels.max() + 1, False
    return labels


def has_uniform_density(parts, eps, min_points):
    counts = np.concatenate(
        [(compute_squared_distances(part, part) <= eps * eps).sum(axis=1) for part in parts]
    )
    counts = np.minimum(counts, 8 * min_points) - 1
    return counts.var() <= 2 * counts.mean()


def run_dynamic_eps(values, min_points, variant, delta=0.1, max_growth=2.0):
    result = {(): [np.arange(len(values))]}
    for columns in list_subspaces(values.shape[1]):
        parents = [result.get(subset) for subset in itertools.combinations(columns, len(columns) - 1)]
        if not all(parents):
            continue
        points = values[:, columns]
        eps = min_points * math.sqrt(compute_squared_distances(points, points).max()) / len(values)
        best_parent = min(parents, key=lambda clusters: sum(map(len, clusters)))
        uses_dbscan = variant == "dd" or (
            variant == "by_spread"
            and has_uniform_density([points[rows] for rows in best_parent], eps, min_points)
        )
        result[columns] = []
        for rows in best_parent:
            part = points[rows]
            labels = (
                fit_dbscan(part, eps, min_points)[0]
                if uses_dbscan
                else run_mdc(part, eps, min_points, delta, max_growth)
            )
            result[columns] += [rows[group] for group in group_rows(labels)]
    del result[()]
    return result


def remove_redundant(clusters):
    def find_covered_rows(columns):
        return {row for superset, rows in clusters if set(superset) > set(columns) for row in rows}

    covered = {columns: find_covered_rows(columns) for columns in {columns for columns, _ in clusters}}
    return {
        (columns, rows)
        for columns, rows in clusters
        if 10 * len(covered[columns] & set(rows)) < 9 * len(rows)
    }


def compute_strength(values, columns, rows):
    fractions, density_ratios = [], [1]
    for column in values[:, columns].T:
        member_values = column[list(rows)]
        value_range = np.ptp(np.sort(column)[len(column) // 20 : len(column) - len(column) // 20]) / 0.9
        fractions.append(((column >= member_values.min()) & (column <= member_values.max())).mean())
        density_ratios.append(
            fractions[-1] / (np.ptp(member_values) / value_range + 1 / len(set(column)) if value_range else 1)
        )
    size, expected = len(rows), len(values) * np.prod(fractions) / max(density_ratios)
    return size * math.log(size / expected) - size + expected if size > expected else 0.0
