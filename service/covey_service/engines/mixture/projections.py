"""Projection pursuit: the directions along which a table is least Gaussian.

Euclidean k-means cuts parallel elongated clusters across their length, even after whitening. Along the
direction that separates them the distribution is multimodal, and no affine map of the columns changes that.
"""

import math

import numpy as np

from covey_service.runtime.arrays import Floats, Matrix

MAX_PURSUIT_COLUMNS = 64  # bounds the cubic cost
_ICA_ITERATIONS = 8
_MIN_RELATIVE_VARIANCE = 1e-12  # a principal component below this is rounding error
_MIN_SPACING = 1e-3  # in standard deviations; keeps the entropy of tied values finite
_MIN_NEGENTROPY = 1e-3
_GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2


def standardize_columns(values: Matrix) -> Matrix:
    """Return `values` with mean 0 and variance 1 in each column. A constant column becomes 0."""
    deviations: Matrix = values - values[0]
    deviations -= deviations.mean(axis=0)
    spreads = np.sqrt(np.einsum("rc,rc->c", deviations, deviations) / len(values))
    deviations /= np.where(spreads > 0, spreads, 1)
    return deviations


def _estimate_negentropies(columns: Floats) -> Floats:
    """Return how far the entropy of each standardized row of `columns` is below a Gaussian's.

    This is the spacing estimator (Vasicek, JRSS B 38, 1976), on disjoint windows of order statistics.
    """
    row_count = columns.shape[1]
    window_size = max(1, math.isqrt(row_count) // 2)
    spacings = np.maximum(np.diff(np.sort(columns)[:, ::window_size]), _MIN_SPACING)
    entropies = np.log(spacings * (row_count / window_size)).mean(axis=1)
    negentropies: Floats = np.maximum(_GAUSSIAN_ENTROPY - entropies, _MIN_NEGENTROPY)
    return negentropies


def find_independent_components(whitened: Floats) -> Floats:
    """Rotate (component_count, row_count) whitened data by symmetric FastICA with the kurtosis contrast.

    See Hyvärinen (IEEE Trans. Neural Netw. 10(3), 1999). The initial rotation diagonalizes the matrix of
    fourth moments, so the result is deterministic.
    """
    row_count = whitened.shape[1]
    squared_norms = np.einsum("cr,cr->r", whitened, whitened)
    components: Floats = np.linalg.eigh((whitened * squared_norms) @ whitened.T)[1].T @ whitened
    for _ in range(_ICA_ITERATIONS):
        step = (components * components * components) @ components.T / row_count - 3 * np.eye(len(whitened))
        left, _singular_values, right = np.linalg.svd(step)
        components = left @ right @ components
    return components


def project_by_negentropy(standardized: Matrix) -> Matrix:
    """Return the independent components and the least Gaussian column, in descending order of negentropy.

    Each is scaled by the square of its negentropy relative to the first, so Gaussian directions vanish.
    `standardized` must have at least two distinct rows.
    """
    columns = standardized.T[standardized.any(axis=0)]
    columns = columns[np.argsort(-_estimate_negentropies(columns), kind="stable")[:MAX_PURSUIT_COLUMNS]]
    variances, axes = np.linalg.eigh(columns @ columns.T / len(standardized))
    is_kept = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
    components = find_independent_components((axes[:, is_kept] / np.sqrt(variances[is_kept])).T @ columns)
    components = np.vstack([components, columns[:1]])  # ICA can miss even a single column among many
    negentropies = _estimate_negentropies(components)
    order = np.argsort(-negentropies, kind="stable")
    return np.ascontiguousarray(components[order].T * (negentropies[order] / negentropies.max()) ** 2)
