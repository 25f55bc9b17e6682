"""A protobuf message with its arrays, which stay NumPy arrays until a transport needs their bytes."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from covey.errors import InvalidArgument
from covey.type_aliases import NumpyArray
from covey.v1.array_pb2 import Array, NumberType

M = TypeVar("M", bound=Message, covariant=True)
Submessage = TypeVar("Submessage", bound=Message)

_DTYPES: dict[NumberType.ValueType, np.dtype[np.generic]] = {
    number: np.dtype(name.removeprefix("NUMBER_TYPE_").lower())
    for name, number in NumberType.items()
    if number
}
_NUMBER_TYPES = {dtype: number for number, dtype in _DTYPES.items()}
_MAX_DIMENSIONS = 8
_MAX_ELEMENTS = 1 << 56


@dataclass(slots=True)
class Envelope(Generic[M]):
    """A message whose `Array` fields may refer, by slot number, to NumPy arrays outside it."""

    message: M
    arrays: dict[int, NumpyArray] = field(default_factory=dict)  # by slot
    keep_alive: object = None  # in local mode, an object that must live as long as the result does
    borrowed: bool = False  # the arrays belong to a stored model, so `get_array` copies them
    label_slots: tuple[int, ...] = ()  # arrays that a stream may send in a narrower dtype
    _attached_fields: list[Array] = field(default_factory=list)

    def attach_array(self, target: Array, values: NumpyArray) -> None:
        """Make `target`, a field within the message, refer to `values`. Nothing is copied."""
        target.slot = slot = len(self.arrays) + 1
        self.arrays[slot] = values
        self._attached_fields.append(target)

    def attach_labels(self, target: Array, labels: NumpyArray) -> None:
        """Like `attach_array`, for integers that may be narrowed because their reader widens them."""
        self.attach_array(target, labels)
        self.label_slots += (target.slot,)

    def attach_arrays(self, target: Mapping[str, Array], arrays: Mapping[str, NumpyArray]) -> None:
        """Attach each of `arrays` to the entry of the same key in the map field `target`."""
        for key, values in arrays.items():
            self.attach_array(target[key], values)

    def get_array(self, source: Array) -> NumpyArray:
        """Return the values of `source`, whether they are attached, packed or plain numbers."""
        if source.slot:
            if source.slot not in self.arrays:
                raise InvalidArgument("an array names a slot, which only a streaming call can fill")
            return self.arrays[source.slot].copy() if self.borrowed else self.arrays[source.slot]
        if source.type:
            dtype, shape = get_array_layout(source)
            data = source.data
            if len(data) != (size := math.prod(shape) * dtype.itemsize):
                raise InvalidArgument(f"an array's shape {shape} needs {size} bytes of data, not {len(data)}")
            return np.ndarray(shape, dtype, bytearray(data))
        if source.data:
            raise InvalidArgument("an array with packed data needs a type")
        values = np.array(source.floats[:]) if source.floats else np.array(source.integers[:], np.int64)
        if not source.shape:
            return values
        if len(source.shape) > _MAX_DIMENSIONS or math.prod(source.shape) != len(values):
            raise InvalidArgument(f"an array's {len(values)} numbers do not fill its shape")
        return values.reshape(source.shape[:])

    def get_arrays(self, source: Mapping[str, Array]) -> dict[str, NumpyArray]:
        """Return the values of every entry of the map field `source`."""
        return {key: self.get_array(array) for key, array in source.items()}

    def get_optional_array(self, owner: Message, field_name: str) -> NumpyArray | None:
        """Return the values of an `Array` field of `owner`, or None if it is not set."""
        return self.get_array(getattr(owner, field_name)) if owner.HasField(field_name) else None

    def wrap_submessage(self, submessage: Submessage) -> "Envelope[Submessage]":
        """Return an envelope for a message within this one. The two share their arrays."""
        return Envelope(submessage, self.arrays, self.keep_alive, self.borrowed)

    def set_submessage(self, target: Message, source: "Envelope[Message]") -> None:
        """Copy the message of `source` into `target`, a field within this message, and attach its arrays."""
        target.CopyFrom(source.message)
        for array in iter_slotted_arrays(target):
            self.attach_array(array, source.get_array(array))


def get_array_layout(array: Array) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
    """Return the validated dtype and shape of a packed array."""
    dtype, shape = _DTYPES.get(array.type), tuple(array.shape[:])
    if dtype is None:
        raise InvalidArgument("a packed array needs a known type")
    if len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) >= _MAX_ELEMENTS:
        raise InvalidArgument("an array's shape has too many dimensions or entries")
    return dtype, shape


def pack_array(array: Array, values: NumpyArray) -> memoryview:
    """Write the dtype and shape of `values` into `array`, and return their bytes in C order."""
    array.type = _NUMBER_TYPES[values.dtype]
    array.shape[:] = values.shape
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


@functools.cache
def _has_array_fields(message_type: Descriptor) -> bool:
    return message_type is Array.DESCRIPTOR or any(
        _has_array_fields(child.message_type) for child in message_type.fields if child.message_type
    )


def iter_slotted_arrays(message: Message) -> Iterator[Array]:
    """Yield the `Array` fields of `message`, at any depth, that refer to a slot."""
    for descriptor, value in message.ListFields():
        message_type = descriptor.message_type
        if message_type is None or not _has_array_fields(message_type):
            continue
        if isinstance(value, Message):
            value = (value,)
        elif message_type.GetOptions().map_entry:
            value = [value[key] for key in sorted(value)]
        for child in value:
            if not isinstance(child, Array):
                yield from iter_slotted_arrays(child)
            elif child.slot:
                yield child


def inline_arrays(envelope: Envelope[M], plain: bool) -> M:
    """Write the envelope's arrays into its own message, and return that message.

    With `plain`, an array becomes repeated numbers where it can, and otherwise packed bytes.
    """
    for array in envelope._attached_fields or iter_slotted_arrays(envelope.message):
        if not array.slot:  # an earlier attempt at this call inlined it
            continue
        values, array.slot = envelope.arrays[array.slot], 0
        if plain and values.size and values.dtype != np.uint8:
            array.shape[:] = values.shape
            try:
                (array.floats if values.dtype.kind == "f" else array.integers).extend(values.ravel().tolist())
                continue
            except ValueError:  # an integer exceeds 32 bits
                array.Clear()
        array.type, array.data = _NUMBER_TYPES[values.dtype], values.tobytes()
        array.shape[:] = values.shape
    return envelope.message
