"""Argument checks that raise a structured `InvalidArgument`."""

import math
from collections.abc import Collection

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey_service.runtime.arrays import Matrix


def require(
    condition: bool | np.bool_,
    message: str,
    *,
    reason: Reason | None = None,
    parameter: str | None = None,
    row: int | None = None,
    column: str | None = None,
) -> None:
    """Raise `InvalidArgument` with `message` and the given error fields unless `condition` is true."""
    if not condition:
        raise InvalidArgument(message, reason=reason, parameter=parameter, row=row, column=column)


def require_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    """Reject a `value` of `parameter` that is not among `choices`."""
    if value not in choices:
        message = f"{parameter} must be one of {', '.join(choices)}, not {value!r}"
        raise InvalidArgument(message, parameter=parameter)


def require_range(parameter: str, value: float, low: float, high: float = math.inf) -> None:
    """Reject a `value` of `parameter` that is not finite, or is outside the closed interval [low, high]."""
    if not low <= value <= high or value == math.inf:
        interval = f"from {low:,} to {high:,}" if high < math.inf else f"at least {low:,}"
        message = f"{parameter} must be {'finite' if value == high else interval}, not {value}"
        raise InvalidArgument(message, parameter=parameter)


def require_width(values: Matrix, column_count: int) -> None:
    """Reject `values` unless its shape is (any, column_count)."""
    if values.shape[1] != column_count:
        message = f"the model has {column_count} columns, not {values.shape[1]}"
        raise InvalidArgument(message, reason=Reason.SCHEMA_MISMATCH)
