"""Conversion between Python values and message fields. An enum value is its short name in lower case."""

import functools
import os
from collections.abc import MutableSequence
from datetime import timedelta
from typing import Any, cast

import numpy as np
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from covey.errors import InvalidArgument
from covey.transport.envelope import Envelope
from covey.v1.array_pb2 import Array

FieldValue = Any  # its type depends on the field's descriptor


@functools.cache
def _get_short_names(enum: EnumDescriptor) -> dict[int, str]:
    prefix = os.path.commonprefix([value.name for value in enum.values]).rpartition("_")[0]  # noqa: RUF071
    return {value.number: value.name[len(prefix) + 1 :].lower() for value in enum.values if value.number}


def get_enum_name(message: Message, field_name: str) -> str | None:
    """Return the short name of an enum field's value, or None if it is unspecified."""
    number = getattr(message, field_name)
    if not number:
        return None
    names = _get_short_names(message.DESCRIPTOR.fields_by_name[field_name].enum_type)
    if number not in names:
        raise InvalidArgument(
            f"{field_name} must be one of {', '.join(names.values())}, not number {number}",
            parameter=field_name,
        )
    return names[number]


def get_optional_field(message: Message, field_name: str) -> FieldValue:
    """Return the value of a field that has presence, or None if it is not set."""
    return getattr(message, field_name) if message.HasField(field_name) else None


def get_set_fields(envelope: Envelope[Message], message: Message) -> dict[str, FieldValue]:
    """Return the fields of `message` that are set. A scalar without presence always counts as set."""
    values = {field.name: field.default_value for field in _list_implicit_fields(message.DESCRIPTOR)}
    for field, value in message.ListFields():
        if field.enum_type:
            value = get_enum_name(message, field.name)
        values[field.name] = envelope.get_array(value) if isinstance(value, Array) else value
    return values


@functools.cache
def _list_implicit_fields(message_type: Descriptor) -> list[FieldDescriptor]:
    return [field for field in message_type.fields if not field.has_presence and not field.enum_type]


def set_fields(envelope: Envelope[Message], message: Message, **values: object) -> None:
    """Set each of `values` that is not None on `message`, which lies within `envelope`."""
    fields = message.DESCRIPTOR.fields_by_name
    for name, value in values.items():
        if value is None:
            continue
        try:
            _set_field(envelope, message, cast(FieldDescriptor, fields[name]), value)
        except InvalidArgument:
            raise
        except (TypeError, ValueError, OverflowError):
            text = f"{name} cannot be {value!r:.60}: wrong type, or out of range"
            raise InvalidArgument(text, parameter=name) from None


def _set_field(
    envelope: Envelope[Message], message: Message, field: FieldDescriptor, value: FieldValue
) -> None:
    if field.enum_type:
        numbers = {name: number for number, name in _get_short_names(field.enum_type).items()}
        if value not in numbers:
            text = f"{field.name} must be one of {', '.join(numbers)}, not {value!r:.60}"
            raise InvalidArgument(text, parameter=field.name)
        setattr(message, field.name, numbers[value])
    elif field.message_type and field.message_type.GetOptions().map_entry:
        getattr(message, field.name).update(dict(value))
    elif isinstance(getattr(message, field.name), MutableSequence):
        getattr(message, field.name).extend([value] if isinstance(value, str) else value)
    elif field.message_type is None:
        setattr(message, field.name, value.item() if isinstance(value, np.generic) else value)
    elif field.message_type is Array.DESCRIPTOR:
        envelope.attach_array(getattr(message, field.name), np.asarray(value))
    else:
        duration = value if isinstance(value, timedelta) else timedelta(seconds=value)
        getattr(message, field.name).FromTimedelta(duration)
