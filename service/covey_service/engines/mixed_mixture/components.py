"""A mixed mixture's parameters, and their form for the kernel. The last axis is always the component."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import State, get_state_array
from covey_service.engines.mixed_mixture.columns import ColumnLayout
from covey_service.runtime import simd
from covey_service.runtime.arrays import MAX_MAGNITUDE, Floats, allocate_aligned_zeros, as_float64
from covey_service.runtime.validation import require

COMPONENT_LANES = simd.VECTOR_BYTES // 8
MIN_POSITIVE = 1e-300  # the floor of variances and probabilities, which keeps their logarithms finite


def pad_to_lanes(k: int) -> int:
    return -(-k // COMPONENT_LANES) * COMPONENT_LANES


@dataclass(frozen=True)
class MixedParameters:
    weights: Floats  # (k,)
    means: Floats  # (gaussian_count, k)
    variances: Floats  # (gaussian_count, k)
    # (level_count, k). A level that no training row has is 1 in every component, like a missing value.
    level_probabilities: Floats

    @classmethod
    def from_state(cls, state: State, k: int, layout: ColumnLayout) -> Self:
        """Validate and load the stored arrays of `k` components."""

        def load_array(key: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
            array = as_float64(get_state_array(state, key, "f", *shape))
            require(
                ((array >= low) & (array <= high)).all(),
                f"the model's {key} must be from {low:g} to {high:g}",
                reason=Reason.INVALID_MODEL,
            )
            return array

        gaussian_shape = (len(layout.gaussian_columns), k)
        return cls(
            load_array("weights", (k,), MIN_POSITIVE, 1),
            load_array("means", gaussian_shape, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE),
            load_array("variances", gaussian_shape, MIN_POSITIVE, 1 / MIN_POSITIVE),
            load_array("level_probabilities", (int(layout.level_offsets[-1]), k), MIN_POSITIVE, 1),
        )

    def to_state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class ComponentTables(NamedTuple):
    """The terms of the log-densities, with `k` padded to whole vectors."""

    log_weights: Floats  # (padded_k,), -inf in the padding
    means: Floats  # (gaussian_count, padded_k)
    scales: Floats  # (gaussian_count, padded_k): 1 / sqrt(2 * variance)
    log_normalizers: Floats  # (gaussian_count, padded_k): the log-density at the mean
    log_probabilities: Floats  # (level_count + 1, padded_k); the last row is 0, for missing values


def create_tables(parameters: MixedParameters) -> ComponentTables:
    k = len(parameters.weights)

    def pad_table(table: Floats, extra_row_count: int = 0) -> Floats:
        padded = allocate_aligned_zeros((len(table) + extra_row_count, pad_to_lanes(k)), np.float64)
        padded[: len(table), :k] = table
        return padded

    log_weights = np.full(pad_to_lanes(k), -np.inf)
    log_weights[:k] = np.log(parameters.weights)
    return ComponentTables(
        log_weights,
        pad_table(parameters.means),
        pad_table(1 / np.sqrt(2 * parameters.variances)),
        pad_table(-0.5 * np.log(2 * math.pi * parameters.variances)),
        pad_table(np.log(parameters.level_probabilities), extra_row_count=1),
    )
