"""The M step: sufficient statistics, and the parameters that they determine."""

from typing import NamedTuple

import numpy as np

from covey_service.engines.mixture.blocks import (
    BLOCK_ROWS,
    STRIP_LANES,
    TILE_COLUMNS,
    RowBlock,
    load_rows,
    pad_to_tiles,
    subtract_center,
)
from covey_service.engines.mixture.components import (
    FULL,
    TIED,
    FactorizedComponents,
    MixtureParameters,
    count_covariance_matrices,
)
from covey_service.engines.mixture.expectation import Tile, compute_responsibilities
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel, kernel, subkernel
from covey_service.runtime.simd import Vector

_MASS_EPSILON = 10 * np.finfo(np.float64).eps  # keeps the parameters of an empty component finite
# Far below the rounding error of `_MASS_EPSILON`. Smaller values give subnormal products, which are slow.
_MIN_RESPONSIBILITY = 1e-60
_COLLAPSED_RIDGE_MULTIPLE = 1.5


class SufficientStatistics(NamedTuple):
    """Responsibility-weighted sums of the rows' deviations from each component's current center."""

    log_likelihood: Floats  # (1,)
    masses: Floats  # (k,): summed responsibilities
    deviation_sums: Floats  # (k, column_count)
    squared_deviation_sums: Floats  # (k, column_count)
    # (matrix_count, padded_width, padded_width): the lower triangles of the summed outer products.
    # For TIED, the one matrix has only the row weights, and is taken about the first center.
    scatter_matrices: Floats

    @classmethod
    def create_zeros(cls, covariance_code: int, k: int, column_count: int) -> "SufficientStatistics":
        padded_width = pad_to_tiles(column_count)
        return cls(
            np.zeros(1),
            np.zeros(k),
            np.zeros((k, column_count)),
            np.zeros((k, column_count)),
            np.zeros((count_covariance_matrices(covariance_code, k), padded_width, padded_width)),
        )


def sum_statistics(parts: list[SufficientStatistics]) -> SufficientStatistics:
    """Add `parts` in order. The result of a single part shares that part's arrays."""
    return SufficientStatistics(*(sum(others, first) for first, *others in zip(*parts)))


@inline_kernel
def _load_tile(deviations: Floats, offset: int) -> Tile:
    return (
        simd.load_vector(deviations, offset),
        simd.load_vector(deviations, offset + BLOCK_ROWS),
        simd.load_vector(deviations, offset + 2 * BLOCK_ROWS),
        simd.load_vector(deviations, offset + 3 * BLOCK_ROWS),
    )


@inline_kernel
def _add_products(sums: Tile, factor: Vector, tile: Tile) -> Tile:
    a, b = simd.fma(factor, tile[0], sums[0]), simd.fma(factor, tile[1], sums[1])
    return a, b, simd.fma(factor, tile[2], sums[2]), simd.fma(factor, tile[3], sums[3])


@inline_kernel
def _add_lane_sums(scatter: Floats, i: int, j: int, sums: Tile) -> None:
    for index in range(TILE_COLUMNS):
        scatter[i, j + index] += simd.reduce_sum(sums[index])


@subkernel
def _accumulate_scatter(scatter: Floats, deviations: Floats, weights: Floats, row_count: int) -> None:
    """Add the weighted outer products of `deviations` to the lower-triangle tiles of `scatter`."""
    zero = simd.zero_vector(scatter)
    for i in range(0, len(scatter), TILE_COLUMNS):
        for j in range(0, i + 1, TILE_COLUMNS):
            a = b = c = d = (zero, zero, zero, zero)
            for row in range(0, row_count, simd.get_lane_count(zero)):
                weight = simd.load_vector(weights, row)
                left = _load_tile(deviations, i * BLOCK_ROWS + row)
                right = _load_tile(deviations, j * BLOCK_ROWS + row)
                a, b = _add_products(a, left[0] * weight, right), _add_products(b, left[1] * weight, right)
                c, d = _add_products(c, left[2] * weight, right), _add_products(d, left[3] * weight, right)
            _add_lane_sums(scatter, i, j, a)
            _add_lane_sums(scatter, i + 1, j, b)
            _add_lane_sums(scatter, i + 2, j, c)
            _add_lane_sums(scatter, i + 3, j, d)


@inline_kernel
def _mask_responsibilities(responsibilities: Floats, row_count: int) -> float:
    """Zero the entries up to `_MIN_RESPONSIBILITY` and the padding lanes. Return the sum of the rest."""
    mass = simd.zero_strip(responsibilities)
    for strip_start in range(0, row_count, STRIP_LANES):
        strip = simd.load_strip(responsibilities, strip_start)
        is_valid = simd.get_lane_indices(strip) < row_count - strip_start
        strip = simd.select_lanes((strip > _MIN_RESPONSIBILITY) & is_valid, strip, 0.0)
        simd.store_vector(responsibilities, strip_start, strip)
        mass += strip
    return float(simd.reduce_sum(mass))


@subkernel
def _accumulate_block(
    statistics: SufficientStatistics,
    covariance_code: int,
    centers: Floats,
    block: RowBlock,
    row_count: int,
    row_weights: Floats,
) -> None:
    """`row_weights` starts at the block's first row, or is empty if all weights are 1."""
    for component in range(len(centers)):
        weights = block.responsibilities[component]
        for row in range(min(row_count, len(row_weights))):
            weights[row] *= row_weights[row]
        mass = _mask_responsibilities(weights, row_count)
        if not mass:
            continue
        statistics.masses[component] += mass
        for column in range(centers.shape[1]):
            sums = squared_sums = simd.zero_strip(weights)
            for strip_start in range(0, row_count, STRIP_LANES):
                strip = simd.load_strip(block.points, column * BLOCK_ROWS + strip_start)
                deviation = strip - centers[component, column]
                weighted = deviation * simd.load_strip(weights, strip_start)
                sums, squared_sums = sums + weighted, simd.fma(weighted, deviation, squared_sums)
            statistics.deviation_sums[component, column] += simd.reduce_sum(sums)
            statistics.squared_deviation_sums[component, column] += simd.reduce_sum(squared_sums)
        if covariance_code == FULL:
            subtract_center(block, row_count, centers[component])
            _accumulate_scatter(statistics.scatter_matrices[component], block.deviations, weights, row_count)
    if covariance_code == TIED:
        weights = block.responsibilities[0]
        for lane in range(BLOCK_ROWS):
            weights[lane] = lane < row_count
        for row in range(min(row_count, len(row_weights))):
            weights[row] = row_weights[row]
        subtract_center(block, row_count, centers[0])
        _accumulate_scatter(statistics.scatter_matrices[0], block.deviations, weights, row_count)


@kernel
def accumulate_soft_assignments(
    statistics: SufficientStatistics,
    components: FactorizedComponents,
    block: RowBlock,
    values: Matrix,
    row_weights: Floats,
) -> None:
    """Run the E step on `values`, and add the result to `statistics`."""
    for start in range(0, len(values), BLOCK_ROWS):
        row_count = load_rows(block, values, start)
        statistics.log_likelihood[0] += compute_responsibilities(
            components, block, row_count, row_weights[start:]
        )
        _accumulate_block(
            statistics, components.covariance_code, components.centers, block, row_count, row_weights[start:]
        )


@kernel
def accumulate_hard_assignments(
    statistics: SufficientStatistics,
    covariance_code: int,
    centers: Floats,
    block: RowBlock,
    values: Matrix,
    row_weights: Floats,
    labels: Ints,
) -> None:
    """Add each row of `values` to `statistics`, with responsibility 1 for the component in `labels`."""
    for start in range(0, len(values), BLOCK_ROWS):
        row_count = load_rows(block, values, start)
        for component in range(len(centers)):
            for row in range(row_count):
                block.responsibilities[component, row] = simd.load_scalar(labels, start + row) == component
        _accumulate_block(statistics, covariance_code, centers, block, row_count, row_weights[start:])


def _compute_column_variances(weights: Floats, centers: Floats, variances: Floats) -> Floats:
    """Return each column's total variance: the within-component plus the between-component variance."""
    offsets = centers - centers[0]  # exactly 0 in a constant column
    offsets -= np.einsum("k,kc->c", weights, offsets)
    totals: Floats = np.einsum("k,kc->c", weights, variances + offsets * offsets)
    return totals


def estimate_parameters(
    statistics: SufficientStatistics, centers: Floats, covariance: str, regularization: float
) -> MixtureParameters:
    """Return the regularized maximum-likelihood parameters, given `statistics` taken about `centers`."""
    column_count = centers.shape[1]
    masses = statistics.masses + _MASS_EPSILON
    weights, shifts = masses / masses.sum(), statistics.deviation_sums / masses[:, None]
    new_centers = centers + shifts
    variances = np.maximum(statistics.squared_deviation_sums / masses[:, None] - shifts * shifts, 0)
    column_variances = _compute_column_variances(weights, new_centers, variances)
    mean_variance = column_variances.sum() / column_count or 1.0
    ridge = regularization * np.where(column_variances > 0, column_variances, mean_variance)
    if covariance == "spherical":
        covariances = variances.sum(axis=1) / column_count + regularization * mean_variance
        return MixtureParameters(weights, new_centers, covariances)
    if covariance == "diag":
        return MixtureParameters(weights, new_centers, variances + ridge)
    scatter_matrices = statistics.scatter_matrices[:, :column_count, :column_count]
    if covariance == "full":
        covariances = scatter_matrices / masses[:, None, None] - shifts[:, :, None] * shifts[:, None, :]
    else:
        offsets = centers - centers[0] + shifts
        between_components = np.einsum("ki,kj->ij", weights[:, None] * offsets, offsets)
        covariances = scatter_matrices[0] / masses.sum() - between_components
    covariances = np.where(np.tri(column_count, dtype=np.bool_), covariances, covariances.swapaxes(-1, -2))
    return MixtureParameters(weights, new_centers, np.ascontiguousarray(covariances + np.diag(ridge)))


def count_collapsed_variances(mixture: MixtureParameters, covariance: str, regularization: float) -> int:
    """Count the principal axes of the components whose variance is mostly due to `regularization`."""
    k, column_count = mixture.centers.shape
    is_diagonal = covariance in ("diag", "spherical")
    matrices = mixture.covariances.reshape((k, -1) if is_diagonal else (-1, column_count, column_count))
    variances = matrices if is_diagonal else matrices.diagonal(0, 1, 2)
    column_variances = _compute_column_variances(mixture.weights, mixture.centers, variances)
    relative_variances: Floats
    if is_diagonal:
        relative_variances = variances / column_variances
    else:
        spreads = np.sqrt(column_variances)
        relative_variances = np.linalg.eigvalsh(matrices / spreads / spreads[:, None])
    return int(np.count_nonzero(relative_variances < _COLLAPSED_RIDGE_MULTIPLE * regularization))
