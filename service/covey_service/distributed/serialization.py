"""Serialization of the values that the server and its workers exchange.

Pickle is used only between the server and the operator's own cluster, as it is throughout Dask.
"""

import io
import pickle
from typing import Any

import numpy as np

from covey_service.runtime.arrays import Array, Ints

_MIN_DELTA_LENGTH = 2048


def _decode_deltas(byte_deltas: Array, overflow_indices: Ints, overflow_deltas: Ints) -> Ints:
    deltas = byte_deltas.astype(np.int32)
    deltas[overflow_indices] = overflow_deltas
    return np.cumsum(deltas, dtype=np.int32, out=deltas)


def _reduce_array(array: Array) -> Any:  # the stubs of NumPy and pickle disagree on a reduce value's type
    """Delta-encode a long int32 vector if most of its deltas fit in a byte. Pickle other arrays as usual.

    Nearly all of a subspace search's traffic is runs of ascending row indices.
    """
    if array.dtype == np.int32 and array.ndim == 1 and len(array) >= _MIN_DELTA_LENGTH:
        deltas = array.copy()
        deltas[1:] -= array[:-1]  # on overflow, the cumulative sum wraps back to the original value
        overflow_indices = np.flatnonzero(deltas.view(np.uint32) > 255)
        if len(overflow_indices) < len(array) // 8:
            return _decode_deltas, (deltas.astype(np.uint8), overflow_indices, deltas[overflow_indices])
    return array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def serialize_value(value: object) -> bytes:
    """Pickle `value` with its index arrays compressed. `pickle.loads` is the inverse."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {np.ndarray: _reduce_array}
    pickler.dump(value)
    return buffer.getvalue()
