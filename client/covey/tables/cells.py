"""A column of cells as its source holds them, before its type is decided."""

import datetime
import decimal
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from covey.type_aliases import NumpyArray

FloatColumn = NDArray[np.floating]  # (row_count,), with NaN for a missing value
DeclaredType = Literal["category", "date", "index", "weight", "annotation"]
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude

_MAX_SCALAR_CELLS = 32  # up to this size, a Python loop is faster than a NumPy reduction
_NULL_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


class CellType(IntEnum):
    """How a cell is stored. A column with several types has the greatest of them."""

    NULL = auto()
    BOOLEAN = auto()
    NUMBER = auto()
    TEXT = auto()
    DATE = auto()
    LIST = auto()
    OTHER = auto()


@dataclass(frozen=True)
class NumberFormat:
    """How a file writes numbers."""

    decimal_separator: str = "."
    is_certain: bool = True  # False if nothing in the file determines the separator
    is_forced: bool = False  # the user chose it, so a column's own cells do not override it


@dataclass(eq=False, slots=True)
class CellColumn:
    """One column of a data frame, an array or a file."""

    name: str
    values: NumpyArray  # (row_count,) of any dtype, or (row_count, length); masked, None and NaN are missing
    declared_type: DeclaredType | None = None
    number_format: NumberFormat | None = None  # None for a source with types and nulls of its own
    read_texts: Callable[[], NumpyArray] | None = None  # the original cells, if `values` are parsed from them
    codes: NDArray[np.integer] | None = None  # (row_count,) indices into distinct `values`; -1 is missing

    @property
    def row_count(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def sample_rows(self, row_step: int) -> "CellColumn":
        """Return every `row_step`-th row."""
        if self.codes is None:
            return replace(self, values=self.values[::row_step], read_texts=None)
        used_codes, codes = np.unique(self.codes[::row_step], return_inverse=True)
        missing_count = int(used_codes[0] < 0)
        return replace(self, values=self.values[used_codes[missing_count:]], codes=codes - missing_count)


def create_category_cells(name: str, values: FloatColumn, categories: Collection[str]) -> CellColumn:
    """Return the cells of a typed column whose `values` are indices into `categories`."""
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    return CellColumn(name, create_object_array(categories), codes=codes)


def classify_cell(cell: object) -> CellType:
    """Return the cell type of `cell`. NaN is a number."""
    python_type: type = type(cell)
    return classify_type(python_type)


@cache
def classify_type(python_type: type) -> CellType:
    """Return the cell type of a Python type or a NumPy scalar type."""
    if python_type.__name__ in _NULL_TYPE_NAMES:
        return CellType.NULL
    bases: dict[CellType, tuple[type, ...]] = {
        CellType.DATE: (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64),
        CellType.BOOLEAN: (bool, np.bool_),
        CellType.NUMBER: (numbers.Real, decimal.Decimal),
        CellType.TEXT: (str,),
        CellType.LIST: (list, tuple, np.ndarray),
    }
    return next((key for key, types in bases.items() if issubclass(python_type, types)), CellType.OTHER)


def is_null(cell: object) -> bool:
    """Whether `cell` is None, NaN or a library's null."""
    cell_type = classify_cell(cell)
    return cell_type is CellType.NULL or (cell_type is CellType.NUMBER and bool(cell != cell))


def format_cell(cell: object) -> str:
    """Return the text of `cell`; 3 and 3.0 have the same one."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str.__str__(cell) if isinstance(cell, str) else str(cell)


def create_object_array(cells: Collection[object]) -> NumpyArray:
    """Return `cells` as a 1-D array, even if they are lists."""
    return np.fromiter(cells, object, len(cells))


def is_masked(values: NumpyArray) -> bool:
    """The type is tested first, so that most programs never import numpy.ma."""
    return type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray)


def convert_to_floats(values: NumpyArray) -> NDArray[np.floating]:
    """Return numbers as float64 or, if they already are, float32, with NaN for masked and null cells."""
    if is_masked(values):
        mask = np.ma.getmaskarray(values)
        return np.where(mask, np.nan, convert_to_floats(np.ma.filled(values, 0)))
    try:
        return np.asarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    except TypeError:  # unlike None, pandas' nulls have no float value
        cells = [np.nan if is_null(cell) else cell for cell in values.flat]
        return np.array(cells, np.float64).reshape(values.shape)


def exceeds_exact_range(values: NumpyArray) -> bool:
    """Whether any of the float `values` is large enough to be a rounded integer."""
    if values.size <= _MAX_SCALAR_CELLS:
        return any(abs(value) >= MAX_EXACT_INTEGER for value in values.ravel().tolist())
    return bool(max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) >= MAX_EXACT_INTEGER)
