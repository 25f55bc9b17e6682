"""Brute-force references for k-means, k-modes and greedy k-means++."""

import numpy as np

from tests.reference.distances import compute_distance


def find_nearest_centers(values, centers):
    """Return each row's nearest center and the Euclidean distance to it."""
    squared_distances = np.square(values.astype(float)[:, None] - centers).sum(axis=2)
    return squared_distances.argmin(axis=1), np.sqrt(squared_distances.min(axis=1))


def normalize_rows(values):
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def run_lloyd(values, centers, max_iterations=300, is_spherical=False, weights=None):
    """Return the labels and centers. No cluster may become empty from the initial `centers`."""
    values, weights = values.astype(float), np.ones(len(values)) if weights is None else weights
    if is_spherical:
        values, centers = normalize_rows(values), normalize_rows(centers)
    labels = find_nearest_centers(values, centers)[0]
    for _ in range(max_iterations):
        centers = np.array(
            [np.average(values, axis=0, weights=weights * (labels == label)) for label in range(len(centers))]
        )
        centers = normalize_rows(centers) if is_spherical else centers
        labels, previous_labels = find_nearest_centers(values, centers)[0], labels
        if (labels == previous_labels).all():
            break
    return labels, centers


def compute_mode(column):
    categories, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return categories[counts.argmax()] if len(categories) else np.nan


def run_k_modes(values, centers):
    """Return the labels, the centers and the total Hamming distance."""
    labels = None
    while True:
        distances = np.array(
            [[compute_distance("hamming", row, center) for center in centers] for row in values]
        )
        labels, previous_labels = distances.argmin(axis=1), labels
        if np.array_equal(labels, previous_labels):
            return labels, centers, distances.min(axis=1).sum()
        centers = np.array(
            [[compute_mode(column) for column in values[labels == label].T] for label in range(len(centers))]
        )


def draw_plus_plus_centers(values, uniforms):
    """Return the centers of greedy k-means++ and their potential.

    `uniforms[0, 0]` draws the first center, and `uniforms[i, 1:]` draws the candidates for center i + 1.
    """
    candidates, costs, centers = values[[int(uniforms[0, 0] * len(values))]], np.inf, []
    for round_uniforms in uniforms:
        candidate_costs = np.minimum(costs, np.square(values - candidates[:, None]).sum(axis=2))
        best_index = candidate_costs.sum(axis=1).argmin()
        centers.append(candidates[best_index])
        costs = candidate_costs[best_index]
        candidates = values[np.searchsorted(costs.cumsum(), round_uniforms[1:] * costs.sum(), side="right")]
    return np.array(centers), costs.sum()
