"""Partitions of a Parquet data set: the server lists them, and the workers read and write them."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from covey.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied, Reason
from covey_service.runtime.arrays import Array, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_MAX_PARTITION_BYTES = 32 << 20  # as float64; a larger row group becomes one partition
_READ_BATCH_CELLS = 1 << 17
_OUTPUT_COLUMNS = {"labels": "cluster", "distances": "distance", "outlier_scores": "outlier_score"}


@dataclass(frozen=True)
class ParquetPartition:
    """Consecutive row groups of one file."""

    path: Path
    file_name: str  # relative to the data set's directory
    row_groups: tuple[int, ...]
    first_row: int  # the index of the partition's first row in the file
    row_count: int
    columns: tuple[str, ...]


def resolve_confined_path(path: str | Path, roots: Sequence[str], namespace: str) -> Path:
    """Return `path` with its symlinks resolved, or raise `PermissionDenied` if it is outside `roots`.

    A relative `path` starts at the first root. "{namespace}" in a root is replaced with `namespace`.
    """
    require("\0" not in str(path), "a path cannot contain a NUL character")
    directories = [Path(os.path.realpath(root.replace("{namespace}", namespace))) for root in roots]
    real_path = Path(os.path.realpath(Path(*directories[:1], path)))
    if not any(real_path.is_relative_to(directory) for directory in directories):
        raise PermissionDenied("the path is not under one of the server's --data-roots")
    return real_path


def find_partitions(
    path: str, columns: Sequence[str], resolve_path: Callable[[str | Path], Path], execution: ExecutionContext
) -> list[ParquetPartition]:
    """Return the partitions of the file or directory `path`, sorted by file name.

    `columns` selects the columns; if it is empty, those of the first file are used. `resolve_path` is
    `resolve_confined_path`, bound to the caller's roots and namespace.
    """
    files = _list_files(path, resolve_path, execution)
    if not columns:
        schema, _ = _read_footer(*next(iter(files.items())))
        columns = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas's index
    require(
        len(set(columns)) == len(columns) > 0,
        "the table needs at least one column, and column names must be unique",
    )
    partitions, selected_columns = [], tuple(columns)
    for file_name, file_path in files.items():
        execution.raise_if_stopped()
        schema, group_row_counts = _read_footer(file_name, file_path)
        for column in selected_columns:
            _require_numeric_column(schema, column, file_name)
        partitions += _split_file(file_path, file_name, group_row_counts, selected_columns)
    require(len(partitions) > 0, "the table has no rows")
    return partitions


def _list_files(
    path: str, resolve_path: Callable[[str | Path], Path], execution: ExecutionContext
) -> dict[str, Path]:
    """Return the real path of each file in the data set `path`, keyed by its relative name."""
    root, files = resolve_path(path), {}
    try:
        if root.is_file():
            files = {root.name: root}
        elif root.is_dir():
            paths = _walk_directory(root, resolve_path, execution)
            files = {str(file_path.relative_to(root)): resolve_path(file_path) for file_path in paths}
    except OSError as error:
        message = f"cannot list parquet_path: {error.strerror}"
        raise FailedPrecondition(message, parameter="parquet_path") from error
    if not files:
        raise NotFound(f"there is no Parquet file at {path!r}", parameter="parquet_path")
    return files


def _walk_directory(
    directory: Path, resolve_path: Callable[[Path], Path], execution: ExecutionContext
) -> Iterator[Path]:
    execution.raise_if_stopped()
    for entry in sorted(directory.iterdir()):
        if entry.name.startswith(("_", ".")):  # by Parquet convention, these are not data
            continue
        if entry.is_symlink():
            require(
                not resolve_path(entry).is_dir(),
                f"{entry.name} is a symlink to a directory: only symlinks to files are supported",
            )
        if entry.is_dir():
            yield from _walk_directory(entry, resolve_path, execution)
        elif entry.suffix == ".parquet":
            yield entry


def _read_footer(file_name: str, path: Path) -> tuple[pa.Schema, list[int]]:
    """Return the file's schema, and the row count of each row group."""
    try:
        require(path.is_file(), f"{file_name} is not a regular file")  # opening a FIFO would block
        metadata = pq.read_metadata(path)
    except (OSError, pa.ArrowException):
        raise InvalidArgument(f"{file_name} is not a readable Parquet file") from None
    group_row_counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    return metadata.schema.to_arrow_schema(), group_row_counts


def _require_numeric_column(schema: pa.Schema, column: str, file_name: str) -> None:
    require(
        schema.get_field_index(column) >= 0,
        f"{file_name} must have exactly one column {column!r}",
        reason=Reason.SCHEMA_MISMATCH,
        column=column,
    )
    data_type = schema.field(column).type
    require(
        pa.types.is_floating(data_type) or pa.types.is_integer(data_type) or pa.types.is_boolean(data_type),
        f"column {column!r} of {file_name} has type {data_type}: select only numeric columns",
        column=column,
    )


def _split_file(
    path: Path, file_name: str, group_row_counts: list[int], columns: tuple[str, ...]
) -> list[ParquetPartition]:
    """Greedily pack consecutive row groups into partitions of at most `_MAX_PARTITION_BYTES`."""
    partitions, row_groups, first_row, row_count = [], [], 0, 0
    row_bytes = 8 * len(columns)
    for index, group_row_count in enumerate(group_row_counts):
        row_groups.append(index)
        row_count += group_row_count
        is_last = index == len(group_row_counts) - 1
        if row_count and (
            is_last or row_bytes * (row_count + group_row_counts[index + 1]) > _MAX_PARTITION_BYTES
        ):
            partitions.append(
                ParquetPartition(path, file_name, tuple(row_groups), first_row, row_count, columns)
            )
            row_groups, first_row, row_count = [], first_row + row_count, 0
    return partitions


def read_partition(partition: ParquetPartition, execution: ExecutionContext) -> Matrix:
    """Return the partition's values as float64 (row_count, column_count), with NaN for null."""
    values, offset = np.empty((partition.row_count, len(partition.columns))), 0
    # Small batches stay in the CPU cache while they are transposed.
    batch_size = max(_READ_BATCH_CELLS // len(partition.columns), 1024)
    try:
        with pq.ParquetFile(partition.path, pre_buffer=False, buffer_size=1 << 16) as file:
            batches = file.iter_batches(
                batch_size, partition.row_groups, partition.columns, use_threads=False
            )
            for batch in batches:
                execution.raise_if_stopped()
                columns = [batch[name].to_numpy(zero_copy_only=False) for name in partition.columns]
                values[offset : offset + len(batch)] = np.array(columns, np.float64).T
                offset += len(batch)
        is_complete = offset == partition.row_count
    except (OSError, ValueError, KeyError, pa.ArrowException):
        is_complete = False
    require(
        is_complete,
        f"{partition.file_name} is damaged, was modified during the call, or is not accessible to a worker",
    )
    return values


@contextmanager
def locate_errors(partition: ParquetPartition) -> Iterator[None]:
    """Add the file name to an `InvalidArgument` from the block, and make its `row` an index in that file."""
    try:
        yield
    except InvalidArgument as error:
        location = partition.file_name
        if partition.first_row:
            location += f", counting from its row {partition.first_row}"
        raise InvalidArgument(
            f"in {location}: {error}",
            reason=error.reason,
            parameter=error.parameter,
            row=None if error.row is None else partition.first_row + error.row,
            column=error.column,
        ) from None


def write_labels(
    partition: ParquetPartition, target: Path, arrays: Mapping[str, Array], cluster_names: Mapping[int, str]
) -> None:
    """Write the prediction `arrays` for `partition` to the file `target`, with each row's file and index.

    The write is atomic, so a retried task replaces the whole file.
    """
    columns = {
        "file": pa.DictionaryArray.from_arrays(
            np.zeros(partition.row_count, np.int32), [partition.file_name]
        ),
        "row": np.arange(partition.first_row, partition.first_row + partition.row_count),
        **{column: arrays[key] for key, column in _OUTPUT_COLUMNS.items() if key in arrays},
    }
    if cluster_names:
        name_indices = pc.index_in(arrays["labels"], pa.array(list(cluster_names)))
        columns["cluster_name"] = pa.array(list(cluster_names.values())).take(name_indices)
    if "probabilities" in arrays:
        columns |= {f"probability_{index}": values for index, values in enumerate(arrays["probabilities"].T)}
    if "member_counts" in arrays:
        offsets = np.concatenate([[0], np.cumsum(arrays["member_counts"])])
        columns["clusters"] = pa.LargeListArray.from_arrays(offsets, arrays["member_clusters"])
    temporary_path = target.with_name(f".{secrets.token_hex(8)}")
    try:
        pq.write_table(pa.table(columns), temporary_path, use_dictionary=["file", "cluster", "cluster_name"])
        temporary_path.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno or 0)  # Arrow's message would disclose the server's paths
        message = f"a Dask worker cannot write output_path: {cause}"
        raise FailedPrecondition(message, parameter="output_path") from None
