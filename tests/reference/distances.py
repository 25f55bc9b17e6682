"""The metrics computed from their definitions, one pair of rows at a time."""

import numpy as np


def compute_distance(metric, a, b, ranges=None):
    """For Gower, `ranges` holds each column's range, or 0 for a categorical column."""
    if metric == "euclidean":
        return np.sqrt(((a - b) ** 2).sum())
    if metric == "manhattan":
        return np.abs(a - b).sum()
    if metric == "cosine":
        return 1 - a @ b / np.sqrt((a @ a) * (b @ b))
    common_columns = [column for column in range(len(a)) if not np.isnan(a[column] - b[column])]
    terms = [
        abs(a[c] - b[c]) / ranges[c] if metric == "gower" and ranges[c] else a[c] != b[c]
        for c in common_columns
    ]
    return np.mean(terms) if terms else 1.0


def compute_pairwise_distances(metric, values, categories=None):
    values = values.astype(float)
    ranges = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
    if categories is not None:
        ranges[categories > 0] = 0
    return np.array([[compute_distance(metric, a, b, ranges) for b in values] for a in values])
