"""DBSCAN from the full matrix of distances."""

import numpy as np
from scipy.sparse.csgraph import connected_components


def compute_squared_distances(a, b):
    """Sum in column order, so that rounding and ties are the same as in the engines."""
    total = np.zeros((len(a), len(b)))
    for column in range(a.shape[1]):
        total += (a[:, None, column].astype(float) - b[None, :, column].astype(float)) ** 2
    return total


def compute_tile_distances(metric, values, categories):
    """Return all Manhattan, Hamming or Gower distances, summed in column order."""
    total, common_counts = np.zeros((2, len(values), len(values)))
    for column, category_count in zip(values.T.astype(float), categories):
        if metric == "gower" and not category_count and np.fmax.reduce(column) > np.fmin.reduce(column):
            column = (column - np.nanmin(column)) / (np.nanmax(column) - np.nanmin(column))
        differences = np.abs(column[:, None] - column)
        total += differences > 0 if metric == "hamming" or category_count else np.nan_to_num(differences)
        common_counts += ~np.isnan(differences)
    if metric == "manhattan":
        return total
    return np.divide(total, common_counts, out=np.ones_like(total), where=common_counts > 0)


def fit_dbscan(values, eps, min_points):
    return fit_precomputed(compute_squared_distances(values, values), eps * eps, min_points)


def fit_precomputed(distances, eps, min_points, weights=None):
    """Return the labels, numbered in the order of each cluster's first core row, and the core row mask."""
    is_neighbor = distances <= eps
    is_core = is_neighbor @ (np.ones(len(distances)) if weights is None else weights) >= min_points
    if not is_core.any():
        return np.full(len(distances), -1), is_core
    core_labels = connected_components(is_neighbor[is_core][:, is_core])[1]
    nearest_labels = core_labels[distances[:, is_core].argmin(axis=1)]
    nearest_labels[is_core] = core_labels
    return np.where(is_neighbor[:, is_core].any(axis=1), nearest_labels, -1), is_core


def predict_dbscan(cores, core_labels, eps, values):
    """Return the labels, and the distances to the nearest core row."""
    if not len(cores):
        return np.full(len(values), -1), np.full(len(values), np.inf)
    squared_distances = compute_squared_distances(values, cores)
    min_distances = squared_distances.min(axis=1)
    return np.where(min_distances <= eps * eps, core_labels[squared_distances.argmin(axis=1)], -1), np.sqrt(
        min_distances
    )
