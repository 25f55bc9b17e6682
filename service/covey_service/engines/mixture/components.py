"""A mixture's parameters, and their factorized form for the kernels."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import State, get_state_array
from covey_service.engines.mixture.blocks import pad_to_tiles
from covey_service.engines.mixture.em import SingularCovariance
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require

# The kernels treat a spherical covariance as a diagonal one.
FULL, TIED, DIAGONAL = range(3)
COVARIANCE_CODES = {"full": FULL, "diag": DIAGONAL, "tied": TIED, "spherical": DIAGONAL}
_TASK_OPERATIONS = 1 << 24


@dataclass(frozen=True)
class MixtureParameters:
    weights: Floats  # (k,)
    centers: Floats  # (k, column_count)
    covariances: Floats  # shaped as in scikit-learn

    @classmethod
    def from_state(cls, state: State, k: int, covariance: str) -> Self:
        """Validate and load the stored arrays of `k` components with this `covariance` type."""
        centers = as_float64(get_state_array(state, "centers", "f", k, None))
        weights = as_float64(get_state_array(state, "weights", "f", k))
        column_count = centers.shape[1]
        shape = {
            "full": (k, column_count, column_count),
            "tied": (column_count, column_count),
            "diag": (k, column_count),
            "spherical": (k,),
        }[covariance]
        covariances = as_float64(get_state_array(state, "covariances", "f", *shape))
        require(
            centers.size > 0 and np.isfinite(centers).all(),
            "the model's centers must be non-empty and finite",
            reason=Reason.INVALID_MODEL,
        )
        require(
            ((weights > 0) & (weights <= 1)).all(),
            "the model's weights must be in (0, 1]",
            reason=Reason.INVALID_MODEL,
        )
        return cls(weights, centers, covariances)

    def to_state(self) -> State:
        return {"weights": self.weights, "centers": self.centers, "covariances": self.covariances}


class FactorizedComponents(NamedTuple):
    """The mixture in the form that the E step reads."""

    covariance_code: int
    centers: Floats  # (k, column_count)
    log_coefficients: Floats  # (k,): the log of each weighted density at its center
    whitening_matrices: Floats  # (matrix_count, padded_width, padded_width): the inverse Cholesky factors
    # Both (k, column_count). For DIAGONAL and TIED, the Mahalanobis distance is the norm of
    # (point - offset) * scale. For TIED, points and offsets are whitened deviations from `centers[0]`.
    offsets: Floats
    scales: Floats


def count_covariance_matrices(covariance_code: int, k: int) -> int:
    return {FULL: k, TIED: 1, DIAGONAL: 0}[covariance_code]


@kernel
def _invert_cholesky(covariance: Floats, factor: Floats, inverse: Floats, start: int, stop: int) -> None:
    """Compute rows `start:stop` of the Cholesky `factor` and of its `inverse`, which starts as zeros.

    If `covariance` is not positive definite, the diagonal of `inverse` gets a NaN or an infinity.
    """
    size, lane_count = len(inverse), simd.get_vector_lanes(factor)
    for i in range(start, stop):
        for j in range(i + 1):
            sums = simd.zero_vector(factor)
            for column in range(0, j, lane_count):
                left = simd.load_masked(factor, i * size + column, j - column)
                sums = simd.fma(left, simd.load_masked(factor, j * size + column, j - column), sums)
            residual = covariance[i, j] - simd.reduce_sum(sums)
            factor[i, j] = residual / factor[j, j] if j < i else np.sqrt(residual)
        for column in range(0, i, lane_count):
            sums = simd.zero_vector(factor)
            for j in range(column, i):
                sums = simd.fma(simd.load_masked(inverse, j * size + column, i - column), factor[i, j], sums)
            simd.store_masked(inverse, i * size + column, sums / -factor[i, i], i - column)
        inverse[i, i] = 1 / factor[i, i]


def _compute_whitening_matrices(covariances: Floats, execution: ExecutionContext) -> Floats:
    """Return the padded inverse Cholesky factors of (matrix_count, column_count, column_count) matrices."""
    matrix_count, column_count, _ = covariances.shape
    inverses = np.zeros((matrix_count, pad_to_tiles(column_count), pad_to_tiles(column_count)))
    rows_per_call = max(1, _TASK_OPERATIONS // column_count**2)

    def invert_matrices(start: int, stop: int) -> None:
        factor = np.empty_like(inverses[0])
        for index in range(start, stop):
            for row_start in range(0, column_count, rows_per_call):
                execution.raise_if_stopped()
                row_stop = min(row_start + rows_per_call, column_count)
                _invert_cholesky(covariances[index], factor, inverses[index], row_start, row_stop)

    execution.map_blocks(invert_matrices, matrix_count, max(1, rows_per_call // (16 * column_count)))
    return inverses


def factorize_components(
    mixture: MixtureParameters, covariance: str, execution: ExecutionContext
) -> FactorizedComponents:
    """Prepare `mixture` for the E step. Raise `SingularCovariance` if that is impossible."""
    covariance_code, centers = COVARIANCE_CODES[covariance], mixture.centers
    k, column_count = centers.shape
    offsets, scales = centers, np.ones((k, column_count))
    whitening_matrices: Floats = np.empty((0, 0, 0))
    diagonals: Floats
    if covariance_code == DIAGONAL:
        with np.errstate(divide="ignore", invalid="ignore"):
            diagonals = scales = scales / np.sqrt(mixture.covariances.reshape(k, -1))
    else:
        matrices = mixture.covariances.reshape(-1, column_count, column_count)
        whitening_matrices = _compute_whitening_matrices(matrices, execution)
        diagonals = whitening_matrices.diagonal(0, 1, 2)[:, :column_count]
    if not ((diagonals > 0) & (diagonals < np.inf)).all():
        message = "a component's covariance is singular: raise regularization or lower k"
        raise SingularCovariance(message, parameter="regularization")
    if covariance_code == TIED:
        whitening = whitening_matrices[0, :column_count, :column_count]
        offsets = np.einsum("ij,kj->ki", whitening, centers - centers[0], order="C")
    log_coefficients = (
        np.log(mixture.weights) + np.log(diagonals).sum(axis=1) - column_count / 2 * math.log(2 * math.pi)
    )
    return FactorizedComponents(
        covariance_code, centers, log_coefficients, whitening_matrices, offsets, scales
    )
