"""Loads and validates a request's table and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.tables.table import EXCLUDED_KINDS, Column, Parquet, Table
from covey.tables.typed_columns import require_unique_names
from covey_service.operations.context import RequestContext
from covey_service.operations.limits import Limits
from covey_service.preprocessing import encoding
from covey_service.preprocessing.alignment import is_matched_by_name
from covey_service.preprocessing.cell_validation import (
    describe_column,
    get_column_label,
    validate_category_codes,
)
from covey_service.preprocessing.encoding import EncodedTable, Encoding
from covey_service.runtime.arrays import Array, Floats, Ints, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require


@dataclass(frozen=True)
class DatasetReference:
    dataset_id: str


@dataclass(frozen=True)
class DeferredTable:
    """A table whose float64 matrix is allocated only after its shape has passed the limits."""

    row_count: int
    column_count: int
    build_table: Callable[[], Table]


# A `Table` is not validated yet: its values can have any shape, dtype and memory order.
TableSource = Table | DeferredTable | DatasetReference | Parquet


class DatasetReader(Protocol):
    """Reads uploaded data sets. Each method raises `NotFound` for an unknown id."""

    def get_file_size(self, namespace: str, dataset_id: str) -> int: ...

    def read_table(self, namespace: str, dataset_id: str) -> TableSource: ...


class TableLoader:
    def __init__(self, datasets: DatasetReader, limits: Limits) -> None:
        self._datasets, self._limits = datasets, limits

    def load_table(
        self,
        context: RequestContext,
        source: TableSource,
        model_columns: Sequence[Column] | None = None,
        allows_non_features: bool = False,
    ) -> Table:
        """Return `source` as a C-contiguous float matrix, which is not a copy if it already is one.

        The cells of numeric columns are validated later, by the encoding. `model_columns` are those of
        the model that will receive the table; a column that it does not use is not validated. With
        `allows_non_features`, the caller deals with identifiers and dates.
        """
        if isinstance(source, Table):
            table = self._convert_matrix(context, source)
        elif isinstance(source, DeferredTable):
            self._reserve_matrix(context, source.row_count, source.column_count)
            table = source.build_table()
        elif isinstance(source, DatasetReference):
            file_bytes = self._datasets.get_file_size(context.namespace, source.dataset_id)
            context.reservation.reserve_memory(2 * file_bytes)
            return self.load_table(
                context,
                self._datasets.read_table(context.namespace, source.dataset_id),
                model_columns,
                allows_non_features,
            )
        else:
            raise InvalidArgument(
                "table.parquet_path serves only AutoCluster, k-means, Gaussian mixtures and Predict"
            )
        if table.columns:
            self._validate_columns(table, model_columns)
            if model_columns is None and not allows_non_features:
                require_features(table.columns)
        return table

    def _reserve_matrix(self, context: RequestContext, row_count: int, column_count: int) -> None:
        require(column_count > 0, "the table has no columns")
        self._limits.check_shape(row_count, column_count)
        context.reservation.reserve_memory(8 * row_count * column_count)

    def _convert_matrix(self, context: RequestContext, table: Table) -> Table:
        values = table.values
        if values.ndim != 2 or not values.size:
            require(values.ndim == 0 or len(values) > 0, "the table has no rows")
            require(values.ndim == 2, "table.packed needs a shape of rows and columns")
            raise InvalidArgument("the table has no columns")
        is_float = values.dtype.kind == "f"
        if is_float and values.flags.carray:
            self._limits.check_shape(*values.shape)
            return table
        self._reserve_matrix(context, *values.shape)
        return Table(np.array(values, values.dtype if is_float else np.float64, order="C"), table.columns)

    def _validate_columns(self, table: Table, model_columns: Sequence[Column] | None) -> None:
        columns, width = table.columns, table.values.shape[1]
        if len(columns) != width:
            raise InvalidArgument(f"table.columns names {len(columns)} columns, but the rows have {width}")
        indices = [index for index, column in enumerate(columns) if column.categories]
        if model_columns is None or not is_matched_by_name(columns, model_columns):
            names = [column.name for column in columns]
            require(all(names) or not any(names), "a column has no name: name all of them, or none")
            require_unique_names(names)
        elif indices:
            used_names = {column.name for column in model_columns}
            indices = [index for index in indices if columns[index].name in used_names]
        for index in indices:
            categories = columns[index].categories
            description, label = describe_column(columns, index), get_column_label(columns, index)
            self._limits.check_category_count(len(categories), description)
            require(
                len(set(categories)) == len(categories), f"{description} lists a category twice", column=label
            )
            validate_category_codes(table, index)


def require_features(columns: Sequence[Column]) -> None:
    for index, column in enumerate(columns):
        if column.kind in EXCLUDED_KINDS:
            raise InvalidArgument(
                f"{describe_column(columns, index)} holds {column.describe_type()}, not features",
                reason=Reason.INVALID_VALUE,
                column=get_column_label(columns, index),
            )


def validate_labels(labels: Array | None, parameter: str, row_count: int | None) -> Ints | None:
    """Return `labels` as int64, after checking that it has one integer for each of `row_count` rows."""
    if labels is None:
        return None
    is_integer_vector = labels.ndim == 1 and labels.dtype.kind in "iu"
    require(is_integer_vector, f"{parameter} must be a flat list of integers", parameter=parameter)
    require(
        row_count in (None, len(labels)),
        f"{parameter} has {len(labels)} entries for {row_count} rows",
        parameter=parameter,
    )
    return as_int64(labels)


@dataclass(frozen=True)
class PreprocessingOptions:
    """A request's `scale` and `missing` modes. None is unspecified."""

    scale: str | None
    missing: str | None

    def estimate_encoding(self, table: Table, accepts_categories: bool) -> tuple[int, int]:
        """Return the number of features that `table` will have, and the bytes that encoding it allocates."""
        row_count, width = table.values.shape
        feature_count = encoding.count_features(table.columns, width, accepts_categories)
        changes_values = self.scale not in (None, "none") or self.missing is not None
        return feature_count, encoding.estimate_memory(row_count, width, feature_count, changes_values)

    def fit_encoding(
        self,
        table: Table,
        accepts_categories: bool,
        execution: ExecutionContext,
        weights: Floats | None = None,
    ) -> tuple[Encoding, EncodedTable]:
        return Encoding.fit_transform(table, self.scale, self.missing, accepts_categories, execution, weights)
