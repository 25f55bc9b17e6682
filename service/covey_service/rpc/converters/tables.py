"""The `Table` message, and a request's preprocessing modes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from google.protobuf.message import Message

from covey.errors import InvalidArgument, Reason
from covey.tables.table import Column, Parquet, Table
from covey.transport.columns import decode_columns
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name
from covey.v1 import table_pb2
from covey_service.operations.tables import DatasetReference, DeferredTable, PreprocessingOptions, TableSource
from covey_service.runtime.validation import require


def decode_preprocessing(message: Message) -> PreprocessingOptions:
    return PreprocessingOptions(get_enum_name(message, "scale"), get_enum_name(message, "missing"))


def decode_table(envelope: Envelope[Message], message: table_pb2.Table) -> TableSource:
    """Return the table in `message`, which lies within `envelope`. An attached array is not copied."""
    rows, dataset_id, parquet_path = message.rows, message.dataset_id, message.parquet_path
    if bool(rows) + message.HasField("packed") + bool(dataset_id) + bool(parquet_path) > 1:
        raise InvalidArgument("table must have only one of rows, packed, dataset_id and parquet_path")
    if dataset_id:
        return DatasetReference(dataset_id)
    if parquet_path:
        return Parquet(parquet_path, tuple(column.name for column in message.columns))
    columns = decode_columns(message.columns)
    return _decode_rows(rows, columns) if rows else Table(envelope.get_array(message.packed), columns)


def _decode_rows(rows: Sequence[table_pb2.Row], columns: tuple[Column, ...]) -> DeferredTable:
    numeric_count = len(rows[0].values)
    for index, row in enumerate(rows):
        if len(row.values) != numeric_count:
            message = f"row {index} has {len(row.values)} values, but row 0 has {numeric_count}"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, row=index)
    categorical_names = sorted({name for row in rows for name in row.categories})
    require(
        not categorical_names or len(columns) == numeric_count,
        "rows that have categories need table.columns to name their values",
    )
    build_table = partial(_build_table, rows, columns, categorical_names)
    return DeferredTable(len(rows), numeric_count + len(categorical_names), build_table)


def _build_table(
    rows: Sequence[table_pb2.Row], columns: tuple[Column, ...], categorical_names: Sequence[str]
) -> Table:
    """Return the numeric columns, then the categorical ones with codes in order of first appearance."""
    numeric_count = len(rows[0].values)
    values = np.full((len(rows), numeric_count + len(categorical_names)), np.nan)
    values[:, :numeric_count] = [row.values[:] for row in rows]
    if not categorical_names:
        return Table(values, columns)
    column_indices = {name: numeric_count + index for index, name in enumerate(categorical_names)}
    codes: dict[str, dict[str, int]] = {name: {} for name in categorical_names}
    for row_index, row in enumerate(rows):
        for name, category in row.categories.items():
            values[row_index, column_indices[name]] = codes[name].setdefault(category, len(codes[name]))
    return Table(values, (*columns, *(Column(name, tuple(codes[name])) for name in categorical_names)))
