"""Brute-force reference implementations of the Auto kernels."""

import numpy as np


def find_box_rows(codes, centers_of_bins, box, squared_radius):
    """A box's rows, and for each of its columns the histogram of the rows that it alone keeps out."""
    selected = codes[:, box.columns]
    is_missing = selected == 255
    outside = ((selected < box.lows) | (selected > box.highs)) & ~is_missing
    squares = ((centers_of_bins[box.columns, selected] - box.centers) / box.spreads) ** 2
    near = np.where(outside | is_missing, 0, squares).sum(axis=1) <= squared_radius
    near &= is_missing.sum(axis=1) <= len(box.columns) // 3
    misses = outside.sum(axis=1)
    near_misses = [
        np.bincount(selected[near & (misses == 1) & outside[:, index], index], minlength=256)
        for index in range(len(box.columns))
    ]
    return np.flatnonzero(near & (misses == 0)), np.array(near_misses)


def find_region_rows(positions, region):
    selected = positions[:, region.columns]
    bounded = ~((selected < region.lows) | (selected > region.highs)).any(axis=1)
    bounded &= np.isnan(selected).sum(axis=1) <= len(region.columns) // 3
    distances = np.nansum(((selected[:, None] - region.anchors) / region.radii) ** 2, axis=2)
    return np.flatnonzero(bounded & (distances.min(axis=1) <= 1))


def count_unexplained(codes, clusters):
    """Each column's histogram of the cells that are in no cluster."""
    is_unexplained = np.ones(codes.shape, bool)
    for cluster in clusters:
        is_unexplained[np.ix_(cluster.rows, cluster.columns)] = False
    return np.array(
        [np.bincount(column[selected], minlength=256) for column, selected in zip(codes.T, is_unexplained.T)]
    )
