"""Array types and helpers that every engine shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
# (row_count, column_count), float32 or float64, C-contiguous and writable: numba compiles a separate
# specialization for read-only arrays.
Matrix = Floats

NOISE = -1  # the label of a row that belongs to no cluster
# For magnitudes between its reciprocal and this bound, squares and their sums neither overflow nor underflow.
MAX_MAGNITUDE = 1e100
_CACHE_LINE_BYTES = 64


def as_kernel_array(values: Array, dtype: DTypeLike) -> Array:
    """Return `values` as a C-contiguous, writable, aligned array of `dtype`, copying only if necessary."""
    return values if values.flags.carray and values.dtype == dtype else np.array(values, dtype, order="C")


def as_float64(values: Array) -> Floats:
    return as_kernel_array(values, np.float64)


def as_int64(values: Array) -> Ints:
    return as_kernel_array(values, np.int64)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate zeros that start on a cache line boundary, so that no vector load spans two lines."""
    return _allocate_aligned(np.zeros, shape, dtype)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `allocate_aligned_zeros`, but uninitialized."""
    return _allocate_aligned(np.empty, shape, dtype)


def _allocate_aligned(
    allocator: Callable[[int, DTypeLike], Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    buffer = allocator(math.prod(shape) + _CACHE_LINE_BYTES, dtype)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % _CACHE_LINE_BYTES)


@dataclass(frozen=True)
class Features:
    """A table as an engine receives it: at least one row and one column, with validated cells."""

    values: Matrix  # (row_count, column_count)
    # (column_count,): 0 for a numeric column, or its number of categories. A category is a code from 0;
    # at Predict and update, an unseen category has a code greater than or equal to that number.
    categories: Ints
    weights: Floats | None = None  # (row_count,) float64, each positive; None means that all are 1

    @classmethod
    def from_numeric(cls, values: Matrix) -> "Features":
        """Wrap a matrix whose columns are all numeric."""
        return cls(values, np.zeros(values.shape[1], np.int64))
