"""Framing for streaming RPCs: one message, then its large arrays in 1 MiB chunks.

protobuf would copy a chunk three times on each side, so the header bytes of a full chunk are written and
recognized here.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from google.protobuf.message import Message

from covey.errors import InvalidArgument
from covey.transport.envelope import Envelope, get_array_layout, iter_slotted_arrays, pack_array
from covey.transport.methods import DynamicMessage
from covey.type_aliases import NumpyArray

MESSAGE_LIMIT = 4 * 1024 * 1024  # bytes; gRPC's default limit
INLINE_BYTES = 512 * 1024  # of a message's arrays together: up to here, chunks cost more than the copies
_CHUNK_BYTES = 1 << 20


def format_too_large(subject: str) -> str:
    """Return the error text for a "request" or "result". SDKs of version 0.1.0 retry on this exact text."""
    return f"the {subject} is over the 4 MiB of one message"


@functools.lru_cache(256)
def _get_full_chunk_header(frame_type: DynamicMessage, slot: int) -> bytes:
    return _serialize_chunk(frame_type, slot, bytes(_CHUNK_BYTES))[:-_CHUNK_BYTES]


def _serialize_chunk(frame_type: DynamicMessage, slot: int, data: bytes) -> bytes:
    frame = frame_type()
    frame.chunk.slot, frame.chunk.data = slot, data
    serialized: bytes = frame.SerializeToString()
    return serialized


def _narrow_labels(labels: NumpyArray) -> NumpyArray:
    """Cast `labels` to the smallest signed dtype that holds them."""
    magnitude = max(int(labels.max(initial=0)), -1 - int(labels.min(initial=0)))
    return labels.astype(np.min_scalar_type(-1 - magnitude), copy=False)


def encode_frames(
    envelope: Envelope[Message], frame_type: DynamicMessage, field_name: str
) -> Iterator[bytes]:
    """Yield the serialized frames that carry `envelope`. Its message goes in the first one's `field_name`."""
    first_frame = frame_type(**{field_name: envelope.message})
    chunked_arrays, inline_budget = {}, INLINE_BYTES
    for array in iter_slotted_arrays(first_frame):
        values = envelope.arrays[array.slot]
        data = pack_array(array, _narrow_labels(values) if array.slot in envelope.label_slots else values)
        if len(data) > inline_budget:
            chunked_arrays[array.slot] = data
        else:
            array.slot, array.data = 0, bytes(data)
            inline_budget -= len(data)
    yield first_frame.SerializeToString()
    for slot, data in chunked_arrays.items():
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            if len(chunk) == _CHUNK_BYTES:
                yield _get_full_chunk_header(frame_type, slot) + chunk
            else:
                yield _serialize_chunk(frame_type, slot, bytes(chunk))


def decode_frames(
    first_frame: DynamicMessage,
    field_name: str,
    frames: Iterator[bytes],
    parse_frame: Callable[[bytes], DynamicMessage],
    check_size: Callable[[int], None] | None = None,
) -> Envelope[DynamicMessage]:
    """Read from `frames` the chunks that `first_frame` announces, and return its `field_name` with them.

    `check_size` receives the arrays' total bytes, and can reject them before they are allocated.
    """
    layouts = [(array.slot, *get_array_layout(array)) for array in iter_slotted_arrays(first_frame)]
    if len({slot for slot, _, _ in layouts}) < len(layouts):
        raise InvalidArgument("two arrays name the same slot")
    remaining_bytes = sum(math.prod(shape) * dtype.itemsize for _, dtype, shape in layouts)
    if check_size:
        check_size(remaining_bytes)
    arrays = {slot: np.empty(shape, dtype) for slot, dtype, shape in layouts}
    unfilled = {slot: values.reshape(-1).view(np.uint8) for slot, values in arrays.items()}
    slot, header = 0, b""
    while remaining_bytes:
        data = next(frames, b"")
        if header and len(data) == len(header) + _CHUNK_BYTES and data.startswith(header):
            chunk = np.frombuffer(data, np.uint8, offset=len(header))
        elif (frame := parse_frame(data)).HasField("chunk"):
            slot, chunk = frame.chunk.slot, np.frombuffer(frame.chunk.data, np.uint8)
            header = (
                _get_full_chunk_header(first_frame.__class__, slot) if len(chunk) == _CHUNK_BYTES else b""
            )
        else:
            raise InvalidArgument(f"the chunks ended {remaining_bytes} bytes short of the arrays' shapes")
        if not 0 < len(chunk) <= len(unfilled.get(slot, ())):
            raise InvalidArgument(f"a chunk is empty, or does not fit the shape announced for slot {slot}")
        unfilled[slot][: len(chunk)] = chunk
        unfilled[slot] = unfilled[slot][len(chunk) :]
        remaining_bytes -= len(chunk)
    return Envelope(getattr(first_frame, field_name), arrays)
