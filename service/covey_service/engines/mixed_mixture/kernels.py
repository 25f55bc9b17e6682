"""The E step and the sufficient statistics of a mixed mixture. Each SIMD lane is a component.

A missing value or an unseen category contributes no factor to a row's density, which marginalizes it.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.mixed_mixture.columns import ColumnLayout
from covey_service.engines.mixed_mixture.components import COMPONENT_LANES, ComponentTables
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.jit import inline_kernel, kernel, subkernel
from covey_service.runtime.simd.exponential import exp

BLOCK_ROWS = 64
_MIN_LOG_DENSITY = -1e200  # clamping an overflow keeps the responsibilities and their sums finite
_MIN_RESPONSIBILITY = 1e-60  # smaller values give subnormal products, which are slow


class MixedBlock(NamedTuple):
    """Scratch arrays for up to `BLOCK_ROWS` rows."""

    levels: Ints  # (BLOCK_ROWS, discrete_count): each cell's level index, or level_count if it has none
    responsibilities: Floats  # (BLOCK_ROWS, padded_k)
    log_likelihoods: Floats  # (BLOCK_ROWS,)


def allocate_block(layout: ColumnLayout, padded_k: int) -> MixedBlock:
    levels = np.empty((BLOCK_ROWS, len(layout.discrete_columns)), np.int64)
    return MixedBlock(
        levels, allocate_aligned_zeros((BLOCK_ROWS, padded_k), np.float64), np.empty(BLOCK_ROWS)
    )


class MixedStatistics(NamedTuple):
    """Sums of weighted responsibilities. Deviations are from the means in the `ComponentTables`."""

    log_likelihood: Floats  # (1,)
    masses: Floats  # (padded_k,)
    # (gaussian_count, 3, padded_k): over the observed cells, the sums of 1, the deviation and its square
    moments: Floats
    level_masses: Floats  # (level_count + 1, padded_k)


def allocate_statistics(tables: ComponentTables) -> MixedStatistics:
    gaussian_count, padded_k = tables.means.shape
    moments = allocate_aligned_zeros((gaussian_count, 3, padded_k), np.float64)
    level_masses = allocate_aligned_zeros(tables.log_probabilities.shape, np.float64)
    return MixedStatistics(np.zeros(1), np.zeros(padded_k), moments, level_masses)


@subkernel
def _encode_levels(layout: ColumnLayout, values: Matrix, levels: Ints) -> None:
    discrete_count = len(layout.discrete_columns)
    missing_level = layout.level_offsets[discrete_count]
    for index in range(discrete_count):
        column, threshold = layout.discrete_columns[index], layout.thresholds[index]
        first_level = layout.level_offsets[index]
        level_count = layout.level_offsets[index + 1] - first_level
        for row in range(len(values)):
            value = simd.load_scalar(values, row * values.shape[1] + column)
            code = value if math.isnan(threshold) else np.float64(value > threshold)
            is_known = (code >= 0) & (code < level_count) & (value == value)
            level = first_level + int(code) if is_known else missing_level
            simd.store_scalar(levels, row * discrete_count + index, level)


@inline_kernel
def _compute_log_densities(
    layout: ColumnLayout, tables: ComponentTables, values: Matrix, levels: Ints, row: int, lane_start: int
) -> simd.Vector:
    """Return the log of weight times density at `row`, for one vector of components from `lane_start`."""
    padded_k, discrete_count = len(tables.log_weights), levels.shape[1]
    gaussian_sums = discrete_sums = simd.zero_vector(values)
    for index in range(len(layout.gaussian_columns)):
        value = simd.load_scalar(
            values, row * values.shape[1] + simd.load_scalar(layout.gaussian_columns, index)
        )
        if not math.isnan(value):
            offset = index * padded_k + lane_start
            scaled = (value - simd.load_vector(tables.means, offset)) * simd.load_vector(
                tables.scales, offset
            )
            gaussian_sums += simd.load_vector(tables.log_normalizers, offset) - scaled * scaled
    for index in range(row * discrete_count, (row + 1) * discrete_count):
        offset = simd.load_scalar(levels, index) * padded_k + lane_start
        discrete_sums += simd.load_vector(tables.log_probabilities, offset)
    clamped = simd.maximum(gaussian_sums + discrete_sums, _MIN_LOG_DENSITY)
    return clamped + simd.load_vector(tables.log_weights, lane_start)


@subkernel
def _compute_responsibilities(
    layout: ColumnLayout, tables: ComponentTables, block: MixedBlock, values: Matrix
) -> None:
    """Fill `block` for at most `BLOCK_ROWS` rows. Separate loops let the CPU overlap consecutive rows."""
    levels, responsibilities, log_likelihoods = block
    padded_k = responsibilities.shape[1]
    _encode_levels(layout, values, levels)
    for row in range(len(values)):
        maxima = simd.zero_vector(values) - math.inf
        for lane_start in range(0, padded_k, COMPONENT_LANES):
            log_densities = _compute_log_densities(layout, tables, values, levels, row, lane_start)
            simd.store_vector(responsibilities, row * padded_k + lane_start, log_densities)
            maxima = simd.maximum(log_densities, maxima)
        log_likelihoods[row] = simd.reduce_max(maxima)
    for row in range(len(values)):
        for offset in range(row * padded_k, (row + 1) * padded_k, COMPONENT_LANES):
            densities = exp(simd.load_vector(responsibilities, offset) - log_likelihoods[row])
            simd.store_vector(responsibilities, offset, densities)
    for row in range(len(values)):
        sums = simd.zero_vector(values)
        for offset in range(row * padded_k, (row + 1) * padded_k, COMPONENT_LANES):
            sums += simd.load_vector(responsibilities, offset)
        density_sum = simd.reduce_sum(sums)
        for offset in range(row * padded_k, (row + 1) * padded_k, COMPONENT_LANES):
            simd.store_vector(
                responsibilities, offset, simd.load_vector(responsibilities, offset) * (1 / density_sum)
            )
        log_likelihoods[row] += math.log(density_sum)


@inline_kernel
def _add_vector(sums: Floats, offset: int, addend: simd.Vector) -> None:
    simd.store_vector(sums, offset, simd.load_vector(sums, offset) + addend)


@subkernel
def _accumulate_block(
    layout: ColumnLayout,
    means: Floats,
    block: MixedBlock,
    values: Matrix,
    row_weights: Floats,
    statistics: MixedStatistics,
) -> None:
    levels, responsibilities, _ = block
    padded_k, discrete_count = responsibilities.shape[1], levels.shape[1]
    for lane_start in range(0, padded_k, COMPONENT_LANES):
        for row in range(len(values)):
            weights = simd.load_vector(responsibilities, row * padded_k + lane_start)
            weights = simd.select_lanes(weights > _MIN_RESPONSIBILITY, weights, 0.0)
            if len(row_weights):
                weights *= row_weights[row]
            simd.store_vector(responsibilities, row * padded_k + lane_start, weights)
            _add_vector(statistics.masses, lane_start, weights)
            for index in range(row * discrete_count, (row + 1) * discrete_count):
                _add_vector(
                    statistics.level_masses, simd.load_scalar(levels, index) * padded_k + lane_start, weights
                )
        for index in range(len(layout.gaussian_columns)):
            column, column_means = (
                layout.gaussian_columns[index],
                simd.load_vector(means, index * padded_k + lane_start),
            )
            masses = sums = squared_sums = simd.zero_vector(values)
            for row in range(len(values)):
                value = simd.load_scalar(values, row * values.shape[1] + column)
                if not math.isnan(value):
                    weights = simd.load_vector(responsibilities, row * padded_k + lane_start)
                    deviations = value - column_means
                    weighted = weights * deviations
                    masses, sums = masses + weights, sums + weighted
                    squared_sums = simd.fma(weighted, deviations, squared_sums)
            offset = 3 * index * padded_k + lane_start
            _add_vector(statistics.moments, offset, masses)
            _add_vector(statistics.moments, offset + padded_k, sums)
            _add_vector(statistics.moments, offset + 2 * padded_k, squared_sums)


@inline_kernel
def _sum_log_likelihoods(block: MixedBlock, row_count: int, row_weights: Floats) -> float:
    log_likelihood = 0.0
    for row in range(row_count):
        log_likelihood += block.log_likelihoods[row] * (row_weights[row] if len(row_weights) else 1.0)
    return log_likelihood


@kernel
def accumulate_rows(
    layout: ColumnLayout,
    tables: ComponentTables,
    block: MixedBlock,
    values: Matrix,
    row_weights: Floats,
    labels: Ints,
    statistics: MixedStatistics,
) -> None:
    """Add `values` to `statistics`, assigned by `labels`, or by the E step if `labels` is empty.

    `row_weights` is empty if all weights are 1.
    """
    for start in range(0, len(values), BLOCK_ROWS):
        rows, block_weights = values[start : start + BLOCK_ROWS], row_weights[start:]
        if len(labels):
            _encode_levels(layout, rows, block.levels)
            for row in range(len(rows)):
                for component in range(block.responsibilities.shape[1]):
                    block.responsibilities[row, component] = labels[start + row] == component
        else:
            _compute_responsibilities(layout, tables, block, rows)
            statistics.log_likelihood[0] += _sum_log_likelihoods(block, len(rows), block_weights)
        _accumulate_block(layout, tables.means, block, rows, block_weights, statistics)


@kernel
def assign_rows(
    layout: ColumnLayout,
    tables: ComponentTables,
    block: MixedBlock,
    values: Matrix,
    row_weights: Floats,
    labels: Ints,
    probabilities: Floats,
) -> float:
    """Write each row's label, and return the summed log-likelihood.

    `probabilities` is (len(values), k), or (0, k) to skip that output.
    """
    log_likelihood = 0.0
    for start in range(0, len(values), BLOCK_ROWS):
        rows = values[start : start + BLOCK_ROWS]
        _compute_responsibilities(layout, tables, block, rows)
        log_likelihood += _sum_log_likelihoods(block, len(rows), row_weights[start:])
        for row in range(len(rows)):
            label, max_probability = 0, 0.0
            for component in range(probabilities.shape[1]):
                probability = block.responsibilities[row, component]
                if probability > max_probability:
                    label, max_probability = component, probability
                if len(probabilities):
                    probabilities[start + row, component] = probability
            labels[start + row] = label
    return log_likelihood
