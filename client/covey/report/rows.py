"""The rows that a report plots: a result's own sample, or a table that the caller gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from covey.algorithms import get_scoring_metric
from covey.errors import InvalidArgument
from covey.report.protocols import ReportClient
from covey.results.model import Model
from covey.results.protocols import Data
from covey.results.search import SearchResult
from covey.results.stored import Dataset
from covey.sampling import sample_rows
from covey.tables.cells import CellColumn, create_category_cells
from covey.tables.coercion import coerce_column
from covey.tables.column_parsing import ColumnParser, format_row_index
from covey.tables.conversion import convert_table, convert_untyped_table
from covey.tables.table import Column, Parquet, Table, is_named
from covey.transport.columns import decode_columns
from covey.type_aliases import NumpyArray, TableLike

NO_ROWS_NOTE = "No rows are plotted, since a stored result does not include its table."
_MAX_ASSIGNED_ROWS = 20_000  # Predict searches the training rows of some models


@dataclass(frozen=True)
class TableRows:
    """Some or all rows of a source table, with the result's columns."""

    table: Table
    rows: NDArray[np.int64]  # their ascending indices in the source
    source_row_count: int

    @property
    def is_sampled(self) -> bool:
        return len(self.rows) < self.source_row_count

    @cached_property
    def columns(self) -> list[Column]:
        """The table's columns, each with a name."""
        columns = self.table.columns or [Column("")] * self.table.values.shape[1]
        return [
            replace(column, name=column.name or f"column {index}") for index, column in enumerate(columns)
        ]


@dataclass(frozen=True)
class LabeledRows(TableRows):
    labels: NumpyArray
    weights: NumpyArray | None = None
    locate_row: Callable[[int], str] = format_row_index  # from an index in the source, to "row 5" or "line 7"

    def take_sample(self) -> Self:
        """Return a seeded sample that is small enough to predict quickly."""
        indices = sample_rows(len(self.rows), _MAX_ASSIGNED_ROWS)
        table = Table(self.table.values[indices], self.table.columns)
        weights = None if self.weights is None else self.weights[indices]
        return replace(
            self, table=table, rows=self.rows[indices], labels=self.labels[indices], weights=weights
        )


def load_model_rows(client: ReportClient, model: Model, data: Data | None) -> LabeledRows | None:
    """Return a sample of `data` with the labels that `model` predicts, or else its plot sample."""
    if data is not None:
        _require_local(data)
        table = data if isinstance(data, Table) else _convert_model_input(data, model)
        return assign_sample(client, model, table)
    if (sample := model.plot_sample) is None or not len(sample.rows):
        return None
    table = _match_columns(Table(sample.values, decode_columns(sample.columns)), model.columns)
    return LabeledRows(table, sample.rows, len(model.labels), model.labels[sample.rows])


def load_search_rows(result: SearchResult, data: Data | None) -> TableRows | None:
    """Return `data`, which must be the searched table, or else its plot sample."""
    if data is None:
        if (sample := result.plot_sample) is None or not len(sample.rows):
            return None
        return TableRows(Table(sample.values, decode_columns(sample.columns)), sample.rows, result.rows)
    _require_local(data)
    table = convert_table(data)
    names = tuple(column.name for column in table.columns if column.name)
    max_column = max((max(cluster.columns) for cluster in result.clusters), default=0)
    if (
        len(table.values) != result.rows
        or names != result.column_names
        or max_column >= table.values.shape[1]
    ):
        message = f"data must be the searched table: its {result.rows:,} rows, and its columns in order"
        raise InvalidArgument(message, parameter="data")
    return TableRows(table, np.arange(result.rows), result.rows)


def _require_local(data: Data) -> None:
    if isinstance(data, Dataset | Parquet):
        message = "data must be a table in this process: a report cannot read the server's rows"
        raise InvalidArgument(message, parameter="data")


def _convert_model_input(data: TableLike, model: Model) -> Table:
    return convert_untyped_table(data, [column.name for column in model.columns], has_all_names=True)


def assign_sample(client: ReportClient, model: Model, table: Table) -> LabeledRows:
    """Predict a seeded sample of `table`. A row whose missing values `model` cannot use is labeled -1."""
    accepts_missing = not model.algorithm or get_scoring_metric(model.algorithm) in ("gower", "hamming")
    missing = model.missing or (None if accepts_missing else "skip")
    rows = sample_rows(len(table.values), _MAX_ASSIGNED_ROWS)
    sample = Table(table.values[rows], table.columns)
    try:
        labels = client.predict(model, sample, missing=missing).labels
    except InvalidArgument as error:
        if error.row is not None:  # repeat the call, so that the error has the row's index in `table`
            client.predict(model, table, missing=missing)
        raise
    return LabeledRows(_match_columns(sample, model.columns), rows, len(table.values), labels)


def _match_columns(table: Table, model_columns: Sequence[Column]) -> Table:
    """Return the model's columns of `table`. After a refit or for new rows, text is not yet typed."""
    if not model_columns:
        return Table(table.values)
    sources = table.columns or [Column("")] * len(model_columns)
    indices: Sequence[int] = range(len(model_columns))
    if is_named(model_columns) and is_named(sources):
        index_by_name = {column.name: index for index, column in enumerate(sources)}
        indices = [index_by_name[column.name] for column in model_columns]
    values, columns = table.values[:, indices].astype(np.float64), list(model_columns)
    for index, source in enumerate(sources[index] for index in indices):
        if source.categories == columns[index].categories or not table.columns:
            continue
        cells = CellColumn(source.name, values[:, index])
        if source.categories:
            cells = create_category_cells(source.name, cells.values, source.categories)
        columns[index], values[:, index] = coerce_column(ColumnParser(cells, index), columns[index])
    return Table(values, tuple(columns))
