"""Scalar stores and atomic updates."""

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.jit import kernel
from covey_service.runtime.simd.atomic import compare_and_swap


@kernel
def store_element(values, index, value):
    simd.store_scalar(values, index, value)


@kernel
def swap_element(values, index, expected, value):
    return compare_and_swap(values, index, expected, value)


def test_store_scalar_casts_and_uses_a_flat_index():
    values = np.zeros((2, 2), np.int32)
    store_element(values, 2, -7)
    assert values.tolist() == [[0, 0], [-7, 0]]


def test_compare_and_swap_replaces_only_the_expected_value():
    values = np.array([4, 5], np.int32)
    assert not swap_element(values, 0, 5, 9)
    assert swap_element(values, 1, 5, 9)
    assert values.tolist() == [4, 9]
