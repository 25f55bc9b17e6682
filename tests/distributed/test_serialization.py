"""The delta encoding of index arrays between the server and its workers."""

import pickle

import numpy as np
import pytest

from covey_service.distributed.serialization import serialize_value

RNG = np.random.default_rng(0)
ROW_INDICES = np.flatnonzero(RNG.random(50_000) < 0.2).astype(np.int32)
ASCENDING_RUNS = np.concatenate([ROW_INDICES, [2**31 - 1, -(2**31), -1, 254, 510], ROW_INDICES]).astype(
    np.int32
)
OTHER_ARRAYS = [
    ROW_INDICES[:0],
    ROW_INDICES[::2],
    ROW_INDICES[::-1],
    RNG.permutation(ROW_INDICES),
    ROW_INDICES.astype(np.int64),
    ROW_INDICES[None],
    ROW_INDICES / 3,
]


@pytest.mark.parametrize("array", [ASCENDING_RUNS, *OTHER_ARRAYS])
def test_round_trip_preserves_the_array(array):
    restored = pickle.loads(serialize_value([array]))[0]
    np.testing.assert_array_equal(restored, array, strict=True)
    assert restored.flags.writeable and restored.flags.aligned


def test_ascending_indices_take_about_one_byte_each():
    assert len(serialize_value(ASCENDING_RUNS)) < 1.1 * len(ASCENDING_RUNS)
