"""Splits an array, a list of rows, a dictionary or a data frame into columns of cells."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.cells import CellColumn, DeclaredType, create_object_array
from covey.type_aliases import NumpyArray, TableLike

if TYPE_CHECKING:
    import narwhals

_MIN_FACTORIZED_ROWS = 1000  # below this, the library call costs more than a dictionary


def read_columns(data: TableLike, is_needed: Callable[[str], bool] | None = None) -> list[CellColumn]:
    """Return the columns of `data`. `is_needed` selects among named columns, unless it matches none."""
    if isinstance(data, np.ndarray):
        if data.dtype.names and data.ndim == 1:
            return read_columns({name: data[name] for name in data.dtype.names}, is_needed)
        require_matrix(data)
        if data.dtype.kind not in "fiubOUT":
            raise InvalidArgument(f"data must be rows of real numbers or text, not 2-D {data.dtype}")
        return [CellColumn("", cells) for cells in data.T]
    if isinstance(data, Mapping):
        return [_read_sequence(str(name), data[name]) for name in _select_names(data, is_needed)]
    if isinstance(data, list | tuple):
        return _read_rows(data, is_needed)
    return _read_frame(data, is_needed)


def require_matrix(values: NumpyArray) -> None:
    """Raise unless `values` is 2-D."""
    if values.ndim != 2:
        problem = f"is {values.ndim}-D" if values.size else "has no rows"
        raise InvalidArgument(f"data {problem}: it must be rows by columns, such as [[1, 2], [3, 4]]")


def _select_names(names: Iterable[Any], is_needed: Callable[[str], bool] | None) -> list[Any]:
    return (is_needed and [name for name in names if is_needed(str(name))]) or list(names)


def _read_rows(rows: Sequence[Any], is_needed: Callable[[str], bool] | None) -> list[CellColumn]:
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = _select_names(dict.fromkeys(name for row in rows for name in row), is_needed)
        return [CellColumn(str(name), create_object_array([row.get(name) for row in rows])) for name in names]
    is_row = [hasattr(row, "__len__") and not isinstance(row, str | Mapping) for row in rows]
    if not any(is_row):
        require_matrix(create_object_array(rows))
    widths = [len(row) if has_cells else 1 for row, has_cells in zip(rows, is_row)]
    if len(set(widths)) > 1:
        row = next(index for index, width in enumerate(widths) if width != widths[0])
        raise InvalidArgument(f"row {row} has {widths[row]} values, but row 0 has {widths[0]}", row=row)
    if not all(is_row):
        raise InvalidArgument(f"row {is_row.index(False)} is not a list", row=is_row.index(False))
    return [CellColumn("", create_object_array(cells)) for cells in zip(*rows)]


def _read_sequence(name: str, cells: object) -> CellColumn:
    if isinstance(cells, np.ndarray) and cells.ndim in (1, 2):
        return CellColumn(name, cells)
    if isinstance(cells, list | tuple):
        return CellColumn(name, create_object_array(cells))
    if isinstance(cells, str | bytes | Mapping | np.ndarray) or not isinstance(cells, Iterable):
        raise InvalidArgument(f"column {name!r} must be a list with one value a row", column=name)
    import narwhals as nw

    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    native: Any = cells
    if arrow and isinstance(cells, arrow.Array):
        native = arrow.chunked_array([cells])
    elif pandas and isinstance(cells, pandas.Index | pandas.api.extensions.ExtensionArray):
        native = pandas.Series(cells)
    series = nw.from_native(native, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _read_series(name, series)
    return CellColumn(name, create_object_array(list(cells)))


def _read_frame(data: Any, is_needed: Callable[[str], bool] | None) -> list[CellColumn]:
    import narwhals as nw

    arrow, index_names = nw.dependencies.get_pyarrow(), []
    if arrow and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    if arrow and isinstance(data, arrow.Table):
        index_names = (data.schema.pandas_metadata or {}).get("index_columns", [])
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InvalidArgument(str(error)) from None
    if not isinstance(frame, nw.DataFrame):
        if hasattr(data, "__array__"):
            return read_columns(np.asarray(data))
        raise InvalidArgument(
            f"data must be a dense 2-D array, a list of rows or a data frame, not {type(data).__name__}"
        )
    # Like a pandas index, its copy in an Arrow table is not a column, unless a model was fitted on it.
    names = [name for name in frame.columns if name not in index_names or (is_needed and is_needed(name))]
    return [_read_series(str(name), frame.get_column(name)) for name in _select_names(names, is_needed)]


def _read_series(name: str, series: "narwhals.Series[Any]") -> CellColumn:
    import narwhals as nw

    native, is_pandas = series.to_native(), series.implementation.is_pandas_like()
    if is_pandas and isinstance(native.dtype, np.dtype):
        return CellColumn(name, native.to_numpy())
    dtype = series.dtype
    if dtype.is_float():
        return CellColumn(name, series.to_numpy())
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        numbers = series.cast(nw.Float64).to_numpy()
        return CellColumn(name, numbers, read_texts=lambda: create_object_array(series.to_list()))
    if dtype.is_integer() or dtype == nw.Boolean:
        if not series.null_count():
            return CellColumn(name, series.to_numpy())
        filled = series.fill_null(0 if dtype.is_integer() else False).to_numpy()
        return CellColumn(name, np.ma.MaskedArray(filled, series.is_null().to_numpy()))
    if dtype.is_temporal():
        return CellColumn(name, np.zeros(len(series), "datetime64[D]"))  # only its type is used
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        declared_type: DeclaredType | None = None if dtype == nw.String else "category"
        if len(series) < _MIN_FACTORIZED_ROWS:
            return CellColumn(name, create_object_array(series.to_list()), declared_type)
        distinct_cells, codes = _factorize_series(series)
        return CellColumn(name, create_object_array(distinct_cells), declared_type, codes=codes)
    if dtype in (nw.List, nw.Array):
        return CellColumn(name, native.to_numpy())
    return CellColumn(name, create_object_array(series.to_list()))


def _factorize_series(series: "narwhals.Series[Any]") -> tuple[list[object], NumpyArray]:
    """Return the distinct cells in order of first appearance, and each row's index, or -1 for a null."""
    import narwhals as nw

    native, is_pandas = series.to_native(), series.implementation.is_pandas_like()
    if is_pandas and hasattr(native.dtype, "pyarrow_dtype"):
        # pandas would return an Arrow dictionary as it is, with its order and its unused values.
        series = nw.from_native(
            nw.dependencies.get_pyarrow().chunked_array(native.array.__arrow_array__()), series_only=True
        )
    elif is_pandas:
        codes, distinct_cells = native.factorize()
        return distinct_cells.tolist(), codes
    texts = series.cast(nw.String)
    distinct_texts = texts.drop_nulls().unique(maintain_order=True).to_list()
    if not distinct_texts:
        return [], np.full(len(series), -1)
    indices = list(range(len(distinct_texts)))
    codes = texts.replace_strict(distinct_texts, indices, default=-1, return_dtype=nw.Int64)
    return distinct_texts, codes.to_numpy()
