"""Converts a column of labels of any type to integers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.errors import InvalidArgument
from covey.tables.cell_parsing import strip_zero_fraction
from covey.tables.cells import CellType, classify_cell, is_null
from covey.type_aliases import NumpyArray

_NOISE_LABEL = -1
_LABEL_TYPES = (CellType.TEXT, CellType.NUMBER, CellType.BOOLEAN)


def convert_labels(labels: ArrayLike, field: str) -> tuple[NDArray[np.int64], NumpyArray | None]:
    """Return integer labels unchanged with None, and any others as codes with the label of each code.

    -1 is noise in any spelling: its code is -1, and so its label is the last one.
    """
    values = np.asanyarray(labels)
    if values.ndim != 1:
        raise InvalidArgument(
            f"{field} must be a flat list with one entry a row, not {values.ndim}-D", parameter=field
        )
    if values.dtype.kind in "iub" and type(values) is np.ndarray:
        return values.astype(np.int64, copy=False), None
    # NumPy turns a NaN beside text into "nan".
    cells = list(labels) if isinstance(labels, list | tuple) else values.tolist()
    for row, cell in enumerate(cells):
        if classify_cell(cell) not in _LABEL_TYPES or is_null(cell):
            raise InvalidArgument(f"{field} has no number or text in row {row}", parameter=field, row=row)
    values = np.asarray(values)
    if not any(isinstance(cell, str) or cell % 1 or abs(cell) >= 2**63 for cell in cells):
        return values.astype(np.int64), None
    names, codes = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
    if names.dtype.kind in "UT":
        names, merged_codes = np.unique([*map(strip_zero_fraction, names.tolist())], return_inverse=True)
        codes = merged_codes[codes]
    is_noise = np.array([str(name).strip() in ("-1", "-1.0") for name in names.tolist()])
    codes = np.where(is_noise, _NOISE_LABEL, np.cumsum(~is_noise) - 1)[codes]
    return codes.astype(np.int64, copy=False), np.concatenate([names[~is_noise], names[is_noise]])
