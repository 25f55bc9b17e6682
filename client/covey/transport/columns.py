"""Conversion between `Column` and its message."""

import functools
from collections.abc import Sequence

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from covey.tables.table import Column, ColumnKind
from covey.v1 import table_pb2

_KIND_NUMBERS = {kind: getattr(table_pb2, f"COLUMN_KIND_{kind.name}") for kind in ColumnKind}
_KINDS = {number: kind for kind, number in _KIND_NUMBERS.items()}
_MAX_CACHED_BYTES = 256


def encode_columns(
    target: "RepeatedCompositeFieldContainer[table_pb2.Column]", columns: Sequence[Column]
) -> None:
    """Append a message to `target` for each of `columns`."""
    for column in columns:
        message = target.add(name=column.name)
        if column.categories:
            message.categories.extend(column.categories)
        if column.kind:
            message.kind = _KIND_NUMBERS[column.kind]
        if column.unit or column.has_decimal_comma:
            message.unit, message.decimal_comma = column.unit, column.has_decimal_comma


def decode_columns(messages: Sequence[table_pb2.Column]) -> tuple[Column, ...]:
    """Return the columns in `messages`. Small ones are cached, since every Predict repeats them."""
    if not messages:
        return ()
    serialized = [message.SerializeToString() for message in messages]
    return tuple(
        [
            _decode_cached(data) if len(data) <= _MAX_CACHED_BYTES else _decode_column(data)
            for data in serialized
        ]
    )


def _decode_column(data: bytes) -> Column:
    message = table_pb2.Column.FromString(data)
    kind = _KINDS.get(message.kind)
    return Column(message.name, tuple(message.categories), message.unit, kind, message.decimal_comma)


_decode_cached = functools.lru_cache(4096)(_decode_column)
