"""The vector exponential against NumPy's in extended precision."""

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.jit import kernel
from covey_service.runtime.simd.exponential import exp


@kernel
def apply_exp(values):
    for start in range(0, len(values), simd.get_vector_lanes(values)):
        remaining_count = len(values) - start
        simd.store_masked(
            values, start, exp(simd.load_masked(values, start, remaining_count)), remaining_count
        )


def test_error_is_at_most_one_ulp():
    rng = np.random.default_rng(0)
    arguments = np.concatenate([rng.uniform(-708, 709, 50_000), rng.normal(size=50_000), [-708, 709]])
    actual = arguments.copy()
    apply_exp(actual)
    np.testing.assert_array_max_ulp(actual, np.exp(arguments.astype(np.longdouble)).astype(float), 1)


def test_zero_gives_one_and_underflow_gives_zero():
    values = np.array([0, -708.1, -1e300, -np.inf])
    apply_exp(values)
    assert values.tolist() == [1, 0, 0, 0]
