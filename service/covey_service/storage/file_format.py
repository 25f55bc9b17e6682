"""The format of every stored file: a fixed-size prefix, a protobuf header, then the arrays.

docs/store.md specifies the layout.
"""

import math
import struct
import zlib
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from covey.errors import DataLoss, FailedPrecondition, InvalidArgument
from covey.transport.envelope import Envelope, get_array_layout, iter_slotted_arrays, pack_array
from covey.v1.stored_pb2 import StoredModel

Header = TypeVar("Header", bound=Message)

# Only models have version 2: a reader of version 1 would ignore their column transforms and cluster ids.
VERSION = 2
_MAGIC = b"COVEY\0"
_PREAMBLE = struct.Struct("<6sHII")  # magic, format version, header length, CRC-32 of the arrays
_HEADER_CHECKSUM = struct.Struct("<I")  # CRC-32 of the preamble and the header
PREFIX_BYTES = _PREAMBLE.size + _HEADER_CHECKSUM.size


class UnsupportedFormat(FailedPrecondition):
    """A newer version of Covey wrote the file."""


def _get_latest_version(header_type: type[Message]) -> int:
    return VERSION if header_type is StoredModel else 1


def encode_file(envelope: Envelope[Message]) -> bytes:
    """Serialize the message of `envelope` as the header, followed by its arrays."""
    message = type(envelope.message)()
    message.CopyFrom(envelope.message)
    buffers, array_checksum = [], 0
    for array in iter_slotted_arrays(message):
        buffers.append(pack_array(array, envelope.get_array(array)))
        array.slot, array_checksum = len(buffers), zlib.crc32(buffers[-1], array_checksum)
    header = message.SerializeToString(deterministic=True)
    preamble = _PREAMBLE.pack(_MAGIC, _get_latest_version(type(message)), len(header), array_checksum)
    return b"".join([preamble, _HEADER_CHECKSUM.pack(zlib.crc32(preamble + header)), header, *buffers])


def get_array_offset(data: memoryview) -> int:
    """Return the byte offset at which the header ends. `data` needs only the first `PREFIX_BYTES`."""
    if len(data) < PREFIX_BYTES or data[: len(_MAGIC)] != _MAGIC:
        raise DataLoss("it is not a Covey file")
    _, _, header_length, _ = _PREAMBLE.unpack_from(data)
    return PREFIX_BYTES + int(header_length)


def get_version(data: memoryview) -> int:
    """Return the format version. `data` needs only the first `PREFIX_BYTES`."""
    _, version, _, _ = _PREAMBLE.unpack_from(data)
    return int(version)


def get_fingerprint(data: memoryview | bytes) -> str:
    """Return the header checksum in hexadecimal. `data` needs only the first `PREFIX_BYTES`."""
    return data[_PREAMBLE.size : PREFIX_BYTES].hex()


def decode_header(data: memoryview, header_type: type[Header]) -> Header:
    """Verify and parse the header. `data` needs only the first `get_array_offset(data)` bytes."""
    header = data[PREFIX_BYTES : get_array_offset(data)]
    (expected_checksum,) = _HEADER_CHECKSUM.unpack_from(data, _PREAMBLE.size)
    if zlib.crc32(header, zlib.crc32(data[: _PREAMBLE.size])) != expected_checksum:
        raise DataLoss("its header checksum does not match")
    version = get_version(data)
    if not 1 <= version <= _get_latest_version(header_type):
        raise UnsupportedFormat(f"the file has format version {version}, which needs a newer Covey")
    try:
        return header_type.FromString(bytes(header))
    except DecodeError:
        raise DataLoss(f"its header is not a valid {header_type.__name__} message") from None


def decode_file(data: memoryview, header_type: type[Header]) -> Envelope[Header]:
    """Verify and parse a whole file. The arrays are copies, so they are writable and aligned.

    Raises `DataLoss` if the file is damaged, and `UnsupportedFormat` if a newer version wrote it.
    """
    envelope = Envelope(decode_header(data, header_type))
    remaining = data[get_array_offset(data) :]
    _, _, _, expected_checksum = _PREAMBLE.unpack_from(data)
    if zlib.crc32(remaining) != expected_checksum:
        raise DataLoss("its array checksum does not match")
    arrays = sorted(iter_slotted_arrays(envelope.message), key=lambda array: array.slot)
    if len({array.slot for array in arrays}) < len(arrays):
        raise DataLoss("two of its arrays have the same slot")
    try:
        for array in arrays:
            dtype, shape = get_array_layout(array)
            values = np.frombuffer(remaining, dtype, math.prod(shape)).reshape(shape).copy()
            envelope.arrays[array.slot], remaining = values, remaining[values.nbytes :]
    except (InvalidArgument, ValueError):
        raise DataLoss("its arrays do not match the types and shapes in its header") from None
    if len(remaining):
        raise UnsupportedFormat("the file holds arrays that need a newer Covey")
    return envelope
