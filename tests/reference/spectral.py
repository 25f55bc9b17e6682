"""The normalized affinity matrix of spectral clustering, computed densely from its definition."""

import numpy as np


def compute_normalized_affinities(points, neighbor_count):
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    is_neighbor = distances.argsort(axis=1, kind="stable").argsort(axis=1) < neighbor_count
    np.fill_diagonal(is_neighbor, False)
    affinities = (is_neighbor * 1.0 + is_neighbor.T) / 2
    degrees = affinities.sum(axis=1)
    return affinities / np.sqrt(np.outer(degrees, degrees))
