"""The leading eigenvectors of a sparse symmetric matrix whose spectrum lies in [-1, 1].

The method is Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky, 2006). Unlike Lanczos,
a block method resolves the repeated and nearly repeated eigenvalues of well-separated clusters, and it
multiplies a whole SIMD vector for each matrix entry that it loads.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, allocate_aligned, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_LANES = simd.VECTOR_BYTES // 8
_MIN_GUARD_VECTORS = 4  # convergence depends on the eigenvalue difference across the guard vectors
_MAX_AMPLIFICATION = 1e4  # of one filter: the Gram matrix of its result has the square as condition number
_MAX_DEGREE = 4096
_MAX_ITERATIONS = 200
_RELATIVE_TOLERANCE = 1e-3  # bounds the angle, in radians, between a result and the block's true span
_ABSOLUTE_TOLERANCE = 1e-9  # for eigenvalues that are repeated across the whole guard
_TASK_TERMS = 1 << 20


class SparseMatrix(NamedTuple):
    """A square matrix in CSR format."""

    row_offsets: Ints  # (size + 1,) int64
    columns: Ints  # (entry_count,) int32
    entries: Floats  # (entry_count,) float64


def get_block_width(vector_count: int) -> int:
    """Return the number of vectors that are iterated in order to find `vector_count`."""
    width = vector_count + max(_MIN_GUARD_VECTORS, vector_count // 4)
    return -(-width // _LANES) * _LANES


@kernel
def _multiply_rows(
    matrix: SparseMatrix, scale: float, shift: float, block: Floats, target: Floats, start: int, stop: int
) -> None:
    """For rows `start:stop`, set `target` to `scale * (matrix - shift) @ block - target`."""
    width = block.shape[1]
    for row in range(start, stop):
        for lane in range(0, width, _LANES):
            offset = row * width + lane
            sums = simd.load_vector(block, offset) * -shift
            for entry in range(matrix.row_offsets[row], matrix.row_offsets[row + 1]):
                source = simd.load_vector(block, simd.load_scalar(matrix.columns, entry) * width + lane)
                sums = simd.fma(source, simd.load_scalar(matrix.entries, entry), sums)
            simd.store_vector(target, offset, sums * scale - simd.load_vector(target, offset))


def _apply_recurrence(
    matrix: SparseMatrix,
    scale: float,
    shift: float,
    block: Floats,
    target: Floats,
    execution: ExecutionContext,
) -> None:
    row_count, width = block.shape
    execution.map_blocks(
        lambda start, stop: _multiply_rows(matrix, scale, shift, block, target, start, stop),
        row_count,
        max(1, _TASK_TERMS * row_count // (width * len(matrix.entries))),
    )


def _filter_block(matrix: SparseMatrix, block: Floats, cutoff: float, execution: ExecutionContext) -> Floats:
    """Return `block` times a Chebyshev polynomial of `matrix` that is within [-1, 1] below `cutoff`."""
    center, half_width = (cutoff - 1) / 2, (cutoff + 1) / 2
    growth_rate = math.acosh((1 - center) / half_width)
    degree = max(1, int(math.acosh(_MAX_AMPLIFICATION) / max(growth_rate, 1e-12)))
    previous, current = allocate_aligned(block.shape, np.float64), allocate_aligned(block.shape, np.float64)
    previous[:], current[:] = block, 0.0
    _apply_recurrence(matrix, 1 / half_width, center, previous, current, execution)
    for _ in range(min(degree, _MAX_DEGREE) - 1):
        _apply_recurrence(matrix, 2 / half_width, center, current, previous, execution)
        previous, current = current, previous
    return current


def _project_block(
    matrix: SparseMatrix, block: Floats, execution: ExecutionContext
) -> tuple[Floats, Floats, Floats]:
    """The Rayleigh-Ritz step: return the Ritz values, descending, their vectors and their residual norms."""
    product = np.zeros(block.shape)
    _apply_recurrence(matrix, 1.0, 0.0, block, product, execution)
    whitening = np.linalg.inv(np.linalg.cholesky(block.T @ block)).T
    values, rotation = np.linalg.eigh(whitening.T @ (block.T @ product) @ whitening)
    values, basis = values[::-1], whitening @ rotation[:, ::-1]
    vectors = block @ basis
    residuals = product @ basis
    residuals -= vectors * values
    return values, vectors, np.sqrt(np.einsum("ij,ij->j", residuals, residuals))


def find_leading_eigenvectors(
    matrix: SparseMatrix, vector_count: int, seed: int, execution: ExecutionContext
) -> Floats:
    """Return (size, vector_count) orthonormal eigenvectors for the largest eigenvalues of `matrix`."""
    size, width = len(matrix.row_offsets) - 1, get_block_width(vector_count)
    if size <= 4 * width:
        dense = np.zeros((size, size))
        dense[np.repeat(np.arange(size), np.diff(matrix.row_offsets)), matrix.columns] = matrix.entries
        return as_float64(np.linalg.eigh(dense)[1][:, : -vector_count - 1 : -1])
    block: Floats = np.random.default_rng(seed).random((size, width)) - 0.5
    cutoff = 0.0
    for iteration in range(_MAX_ITERATIONS):
        execution.report_progress("computing eigenvectors", iteration)
        block = _filter_block(matrix, block, cutoff, execution)
        values, block, residuals = _project_block(matrix, block, execution)
        cutoff = min(max(float(values[-1]), -0.5), 1.0)
        tolerance = _RELATIVE_TOLERANCE * (values[vector_count - 1] - values[-1]) + _ABSOLUTE_TOLERANCE
        if residuals[:vector_count].max() <= tolerance:
            break
    return as_float64(block[:, :vector_count])
