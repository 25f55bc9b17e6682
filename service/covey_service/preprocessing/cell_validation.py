"""Rejects the values that no engine can process, and locates them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.tables.table import Column, Table
from covey_service.runtime import simd
from covey_service.runtime.arrays import MAX_MAGNITUDE, Bools, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MAX_FLOAT32_MAGNITUDE = 1e15  # float32's counterpart of MAX_MAGNITUDE
_TASK_CELLS = 1 << 20


def get_column_label(columns: Sequence[Column], index: int) -> str:
    """Return the `column` field of an error: the column's name, or its index as text."""
    return columns[index].name if columns and columns[index].name else str(index)


def describe_column(columns: Sequence[Column], index: int) -> str:
    """Return "column 'name'" or "column 3", for an error message."""
    return f"column {columns[index].name!r}" if columns and columns[index].name else f"column {index}"


def describe_first_cell(mask: Bools, columns: Sequence[Column]) -> str:
    """Return "row 3, column 'name'" for the first cell set in `mask` (row_count, column_count)."""
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    return f"row {row}, {describe_column(columns, column)}"


def create_cell_error(
    mask: Bools, columns: Sequence[Column], problem: str, reason: Reason, parameter: str | None = None
) -> InvalidArgument:
    """Return an error that states `problem` for the first cell set in `mask` (row_count, column_count)."""
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    return InvalidArgument(
        f"{describe_first_cell(mask, columns)} {problem}",
        reason=reason,
        parameter=parameter,
        row=row,
        column=get_column_label(columns, column),
    )


def validate_category_codes(table: Table, index: int) -> None:
    """Raise unless each cell of the categorical column `index` is missing or the index of a category."""
    codes, category_count = table.values[:, index], len(table.columns[index].categories)
    is_invalid = (codes < 0) | (codes >= category_count) | (codes > np.floor(codes))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InvalidArgument(
            f"row {row}, {describe_column(table.columns, index)} is not the index of one of its categories",
            reason=Reason.INVALID_VALUE,
            row=row,
            column=get_column_label(table.columns, index),
        )


@kernel
def _scan_cells(values: Matrix, start: int, stop: int) -> tuple[float, bool]:
    """Return the largest magnitude in the flattened `values[start:stop]`, and whether any is NaN."""
    max_magnitude, has_missing = simd.zero_vector(values), 0
    for offset in range(start, stop, simd.get_vector_lanes(values)):
        cells = simd.load_masked(values, offset, stop - offset)
        max_magnitude = simd.maximum(simd.absolute(cells), max_magnitude)
        has_missing |= simd.to_bitmask(cells != cells)
    return simd.reduce_max(max_magnitude), has_missing != 0


def validate_cells(
    values: Matrix, columns: Sequence[Column], execution: ExecutionContext, fitting: bool
) -> tuple[Matrix, bool]:
    """Return `values`, widened if float32 cannot hold their squares, and whether any is missing.

    Rejects a magnitude above MAX_MAGNITUDE and, when `fitting`, a table whose squares would all underflow.
    """
    scans = execution.map_blocks(partial(_scan_cells, values), values.size, _TASK_CELLS)
    max_magnitude, has_missing = map(max, zip((0.0, False), *scans))
    if max_magnitude > MAX_MAGNITUDE:
        problem = "is infinite" if max_magnitude == np.inf else f"is beyond {MAX_MAGNITUDE:g}: rescale it"
        raise create_cell_error(np.abs(values) == max_magnitude, columns, problem, Reason.INVALID_VALUE)
    if fitting and 0 < max_magnitude < 1 / MAX_MAGNITUDE:
        raise InvalidArgument(
            f"every value is below {1 / MAX_MAGNITUDE:g}, too small to square: rescale them"
        )
    if max_magnitude > _MAX_FLOAT32_MAGNITUDE or 0 < max_magnitude < 1 / _MAX_FLOAT32_MAGNITUDE:
        values = values.astype(np.float64, copy=False)
    return values, has_missing


def warm_up(execution: ExecutionContext) -> None:
    for dtype in (np.float64, np.float32):
        validate_cells(np.ones((1, 1), dtype), (), execution, fitting=True)
