"""The E step: each component's responsibility for each row of a block."""

import math

from covey_service.engines.mixture.blocks import (
    BLOCK_ROWS,
    STRIP_LANES,
    TILE_COLUMNS,
    RowBlock,
    load_rows,
    subtract_center,
)
from covey_service.engines.mixture.components import FULL, TIED, FactorizedComponents
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel, kernel, subkernel
from covey_service.runtime.simd import Vector
from covey_service.runtime.simd.exponential import exp

_MAX_SQUARED_DISTANCE = 1e300  # clamping an overflow keeps the responsibilities finite
Tile = tuple[Vector, Vector, Vector, Vector]  # one vector for each of `TILE_COLUMNS` columns


@inline_kernel
def _whiten_tile(whitening: Floats, tile_start: int, deviations: Floats, strip_start: int) -> Tile:
    """Multiply one strip of `deviations` by 4 rows of the triangular `whitening`, from `tile_start`."""
    a = b = c = d = simd.zero_strip(deviations)
    size = len(whitening)
    for column in range(tile_start + TILE_COLUMNS):
        strip = simd.load_strip(deviations, column * BLOCK_ROWS + strip_start)
        a = simd.fma(strip, simd.load_scalar(whitening, tile_start * size + column), a)
        b = simd.fma(strip, simd.load_scalar(whitening, (tile_start + 1) * size + column), b)
        c = simd.fma(strip, simd.load_scalar(whitening, (tile_start + 2) * size + column), c)
        d = simd.fma(strip, simd.load_scalar(whitening, (tile_start + 3) * size + column), d)
    return a, b, c, d


@subkernel
def _compute_full_distances(components: FactorizedComponents, block: RowBlock, row_count: int) -> None:
    for component in range(len(components.centers)):
        subtract_center(block, row_count, components.centers[component])
        whitening = components.whitening_matrices[component]
        for strip_start in range(0, row_count, STRIP_LANES):
            sums = simd.zero_strip(whitening)
            for tile_start in range(0, len(whitening), TILE_COLUMNS):
                a, b, c, d = _whiten_tile(whitening, tile_start, block.deviations, strip_start)
                sums = simd.fma(d, d, simd.fma(c, c, simd.fma(b, b, simd.fma(a, a, sums))))
            clamped = simd.minimum(sums, _MAX_SQUARED_DISTANCE)
            simd.store_vector(block.squared_distances, component * BLOCK_ROWS + strip_start, clamped)


@subkernel
def _whiten_points(components: FactorizedComponents, block: RowBlock, row_count: int) -> None:
    subtract_center(block, row_count, components.centers[0])
    whitening = components.whitening_matrices[0]
    for strip_start in range(0, row_count, STRIP_LANES):
        for tile_start in range(0, len(whitening), TILE_COLUMNS):
            tile = _whiten_tile(whitening, tile_start, block.deviations, strip_start)
            for index in range(TILE_COLUMNS):
                offset = (tile_start + index) * BLOCK_ROWS + strip_start
                simd.store_vector(block.whitened, offset, tile[index])


@inline_kernel
def _add_scaled_square(components: FactorizedComponents, index: int, strip: Vector, sums: Vector) -> Vector:
    """`index` is a flat index into `components.offsets` and `components.scales`."""
    scaled = (strip - simd.load_scalar(components.offsets, index)) * simd.load_scalar(
        components.scales, index
    )
    new_sums: Vector = simd.fma(scaled, scaled, sums)
    return new_sums


@subkernel
def _compute_diagonal_distances(
    components: FactorizedComponents, points: Floats, squared_distances: Floats, row_count: int
) -> None:
    """Process four components at once, because a single sum is bound by the latency of its additions."""
    k, column_count = components.offsets.shape
    for first in range(0, k, 4):
        tile = (first, min(first + 1, k - 1), min(first + 2, k - 1), min(first + 3, k - 1))
        for strip_start in range(0, row_count, STRIP_LANES):
            a = b = c = d = simd.zero_strip(points)
            for column in range(column_count):
                strip = simd.load_strip(points, column * BLOCK_ROWS + strip_start)
                a = _add_scaled_square(components, tile[0] * column_count + column, strip, a)
                b = _add_scaled_square(components, tile[1] * column_count + column, strip, b)
                c = _add_scaled_square(components, tile[2] * column_count + column, strip, c)
                d = _add_scaled_square(components, tile[3] * column_count + column, strip, d)
            for index in range(4):
                clamped = simd.minimum((a, b, c, d)[index], _MAX_SQUARED_DISTANCE)
                simd.store_vector(squared_distances, tile[index] * BLOCK_ROWS + strip_start, clamped)


@subkernel
def _normalize_densities(log_coefficients: Floats, block: RowBlock, row_count: int) -> float:
    """Set `block.responsibilities` and `block.labels`, and return the summed log-likelihood.

    This is log-sum-exp: densities are divided by the row's maximum, so their sum is in [1, k].
    """
    responsibilities = block.responsibilities
    # Each lane multiplies its rows' sums and takes one logarithm. A block has too few rows to overflow.
    log_sums = simd.zero_strip(log_coefficients)
    products = simd.broadcast_like(log_sums, 1.0)
    for strip_start in range(0, row_count, STRIP_LANES):
        labels = sums = simd.zero_strip(log_coefficients)
        max_log_density = simd.broadcast_like(labels, -math.inf)
        for component in range(len(log_coefficients)):
            offset = component * BLOCK_ROWS + strip_start
            squared_distances = simd.load_strip(block.squared_distances, offset)
            log_density = simd.fma(squared_distances, -0.5, log_coefficients[component])
            simd.store_vector(responsibilities, offset, log_density)
            labels = simd.select_lanes(log_density > max_log_density, component, labels)
            max_log_density = simd.maximum(log_density, max_log_density)
        for offset in range(strip_start, responsibilities.size, BLOCK_ROWS):
            density = exp(simd.load_strip(responsibilities, offset) - max_log_density)
            simd.store_vector(responsibilities, offset, density)
            sums += density
        reciprocal = 1.0 / sums
        for offset in range(strip_start, responsibilities.size, BLOCK_ROWS):
            normalized = simd.load_strip(responsibilities, offset) * reciprocal
            simd.store_vector(responsibilities, offset, normalized)
        simd.store_vector(block.labels, strip_start, labels)
        simd.store_vector(block.max_log_densities, strip_start, max_log_density)
        simd.store_vector(block.density_sums, strip_start, sums)
        is_valid = simd.get_lane_indices(sums) < row_count - strip_start
        log_sums += simd.select_lanes(is_valid, max_log_density, 0.0)
        products *= simd.select_lanes(is_valid, sums, 1.0)
    log_likelihood: float = simd.reduce_sum(log_sums)
    for lane in range(min(row_count, STRIP_LANES)):
        log_likelihood += math.log(simd.extract_lane(products, lane))
    return log_likelihood


@subkernel
def compute_responsibilities(
    components: FactorizedComponents, block: RowBlock, row_count: int, row_weights: Floats
) -> float:
    """Set the block's squared distances, responsibilities and labels. Return the summed log-likelihood.

    `row_weights` starts at the block's first row, or is empty if all weights are 1.
    """
    if components.covariance_code == FULL:
        _compute_full_distances(components, block, row_count)
    elif components.covariance_code == TIED:
        _whiten_points(components, block, row_count)
        _compute_diagonal_distances(components, block.whitened, block.squared_distances, row_count)
    else:
        _compute_diagonal_distances(components, block.points, block.squared_distances, row_count)
    log_likelihood = _normalize_densities(components.log_coefficients, block, row_count)
    if len(row_weights):
        log_likelihood = 0.0
        for row in range(row_count):
            row_log_likelihood = block.max_log_densities[row] + math.log(block.density_sums[row])
            log_likelihood += row_weights[row] * row_log_likelihood
    return log_likelihood


@kernel
def assign_rows(
    components: FactorizedComponents,
    block: RowBlock,
    values: Matrix,
    row_weights: Floats,
    labels: Ints,
    distances: Floats,
    probabilities: Floats,
) -> float:
    """Write each row's label and Mahalanobis distance, and return the summed log-likelihood.

    `probabilities` is (len(values), k), or (0, k) to skip that output.
    """
    log_likelihood = 0.0
    for start in range(0, len(values), BLOCK_ROWS):
        row_count = load_rows(block, values, start)
        log_likelihood += compute_responsibilities(components, block, row_count, row_weights[start:])
        for row in range(row_count):
            labels[start + row] = label = int(block.labels[row])
            distances[start + row] = math.sqrt(block.squared_distances[label, row])
        if len(probabilities):
            for row in range(row_count):
                for component in range(probabilities.shape[1]):
                    probabilities[start + row, component] = block.responsibilities[component, row]
    return log_likelihood
