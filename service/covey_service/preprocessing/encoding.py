"""Imputation, scaling and one-hot encoding: learned by a fit, and applied again at Predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey.tables.table import Column, Table, is_named
from covey_service.engines.base import State, get_state_array
from covey_service.preprocessing import cell_validation
from covey_service.preprocessing.auto_scaling import compute_auto_scaling
from covey_service.preprocessing.column_transform import ColumnTransform
from covey_service.preprocessing.scaling import compute_fill_values, compute_scaling
from covey_service.runtime.arrays import Array, Features, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_FIT_ADVICE = 'set missing to "impute" to fill missing values, or to "skip" to omit their rows'
_PREDICT_ADVICE = 'set missing to "skip" to omit such rows, or fit with "impute"'


@dataclass(frozen=True)
class EncodedTable:
    """The rows of a table that an engine receives."""

    features: Features
    values: Matrix  # in the table's own columns and units, after imputation
    kept_rows: Ints | None  # their indices, if some rows were skipped
    row_count: int  # in the whole table

    def select_kept(self, row_values: Array) -> Array:
        """Return the entries of `row_values`, one a row of the whole table, that belong to kept rows."""
        return row_values if self.kept_rows is None else row_values[self.kept_rows]

    def expand_to_all_rows(self, kept_values: Array) -> Array:
        """Return one entry for each row of the whole table; a skipped row gets -1 or NaN."""
        if self.kept_rows is None:
            return kept_values
        fill_value = np.nan if kept_values.dtype.kind == "f" else -1
        expanded = np.full((self.row_count, *kept_values.shape[1:]), fill_value, kept_values.dtype)
        expanded[self.kept_rows] = kept_values
        return expanded


@dataclass(frozen=True)
class Encoding:
    """The transform from a table of `width` columns to an engine's features."""

    columns: tuple[Column, ...]  # empty for a table of unnamed numeric columns
    width: int
    accepts_categories: bool  # if not, a categorical column is one-hot encoded
    missing: str | None = None
    fills: Floats | None = None  # (width,): each column's imputed value
    scaling: Floats | None = None  # (2, width): the offsets, then the divisors
    column_transform: ColumnTransform | None = None  # applied before `scaling`

    @classmethod
    def fit_transform(
        cls,
        table: Table,
        scale: str | None,
        missing: str | None,
        accepts_categories: bool,
        execution: ExecutionContext,
        weights: Floats | None = None,
    ) -> tuple["Encoding", EncodedTable]:
        """Learn the encoding of `table` for the modes `scale` and `missing`, and apply it.

        `weights` (row_count,) are non-negative and not all 0. A row of weight 0 is skipped.
        """
        encoding = cls(table.columns, table.values.shape[1], accepts_categories, missing)
        values, is_scaled = table.values, scale not in (None, "none")
        weighted_rows: Ints | slice = slice(None)
        if weights is not None and not weights.all():
            # The rows are zeroed, not yet removed, so that an error has the table's row index.
            values, weighted_rows = np.where(weights[:, None] > 0, values, 0), np.flatnonzero(weights)
        values, has_missing = cell_validation.validate_cells(
            values, table.columns, execution, fitting=not is_scaled
        )
        if has_missing:
            _reject_empty_columns(values[weighted_rows], table.columns)
        if missing == "impute":
            row_weights = None if weights is None else weights[weighted_rows]
            fills = compute_fill_values(values[weighted_rows], encoding.categories, row_weights)
            encoding = replace(encoding, fills=fills)
        values, kept_rows = (
            encoding._handle_missing(values, missing, _FIT_ADVICE) if has_missing else (values, None)
        )
        if weights is not None and kept_rows is not None:
            weights = weights[kept_rows]
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights)
            values, weights = values[rows], weights[rows]
            kept_rows = rows if kept_rows is None else kept_rows[rows]
        require(
            len(values) > 0,
            f"missing='skip' leaves no rows: all {len(table.values)} have missing values",
            parameter="missing",
        )
        is_categorical = encoding.categories > 0
        if scale == "auto":
            transform, scaling, is_nearly_constant = compute_auto_scaling(values, is_categorical, weights)
            encoding = replace(encoding, scaling=scaling, column_transform=transform)
        elif is_scaled:
            scaling, is_nearly_constant = compute_scaling(values, scale, is_categorical, weights)
            encoding = replace(encoding, scaling=scaling)
        features = replace(encoding._build_features(values, execution), weights=weights)
        if is_scaled:  # the product keeps missing values, and the sum turns -0.0 into 0.0
            indices = np.flatnonzero(is_nearly_constant[encoding._source_columns])
            features.values[:, indices] = features.values[:, indices] * 0.0 + 0.0
        return encoding, EncodedTable(features, values, kept_rows, len(table.values))

    def transform(self, values: Matrix, missing: str | None, execution: ExecutionContext) -> EncodedTable:
        """Encode `values`, in this encoding's columns and codes. `missing` overrides the fit's mode."""
        row_count = len(values)
        values, has_missing = cell_validation.validate_cells(values, self.columns, execution, fitting=False)
        values, kept_rows = (
            self._handle_missing(values, missing or self.missing, _PREDICT_ADVICE)
            if has_missing
            else (values, None)
        )
        return EncodedTable(self._build_features(values, execution), values, kept_rows, row_count)

    def _handle_missing(self, values: Matrix, missing: str | None, advice: str) -> tuple[Matrix, Ints | None]:
        missing_mask = np.isnan(values)
        if missing == "skip":
            kept_rows = np.flatnonzero(~missing_mask.any(axis=1))
            return values[kept_rows], kept_rows
        if missing == "impute" and self.fills is not None:
            return np.where(missing_mask, self.fills.astype(values.dtype), values), None
        if self.accepts_categories and not missing:
            return values, None
        raise cell_validation.create_cell_error(
            missing_mask, self.columns, f"is missing (NaN): {advice}", Reason.MISSING_VALUE, "missing"
        )

    def _build_features(self, values: Matrix, execution: ExecutionContext) -> Features:
        if self.column_transform is not None:
            values = self.column_transform.transform_values(values)
        if self.scaling is not None:
            values = values - self.scaling[0]
            values /= self.scaling[1]
            cell_validation.validate_cells(values, self.columns, execution, fitting=False)
        if not self.is_one_hot:
            return Features(values, self.categories)
        return Features.from_numeric(self.expand_categories(values))

    def expand_categories(self, values: Matrix) -> Matrix:
        """Return (row_count, feature_count): `values` with its categories one-hot encoded, if required."""
        if not self.is_one_hot:
            return values
        expanded = values.take(self._source_columns, axis=1)
        for features, codes in self._one_hot_blocks:  # an unseen category is 0 in every one-hot feature
            expanded[:, features] = expanded[:, features] == codes
        return expanded

    @cached_property
    def categories(self) -> Ints:
        if not self.columns:
            return np.zeros(self.width, np.int64)
        return np.array([len(column.categories) for column in self.columns], np.int64)

    @cached_property
    def is_one_hot(self) -> bool:
        return not self.accepts_categories and any(column.categories for column in self.columns)

    @cached_property
    def is_identity(self) -> bool:
        return self.scaling is None and not self.is_one_hot

    @cached_property
    def _feature_counts(self) -> Ints:
        return np.maximum(self.categories * self.is_one_hot, 1)

    @cached_property
    def _one_hot_blocks(self) -> list[tuple[slice, Ints]]:
        """The feature indices and the codes of each categorical column."""
        stops = np.cumsum(self._feature_counts).tolist()
        counts = self.categories.tolist()
        return [(slice(stop - count, stop), np.arange(count)) for stop, count in zip(stops, counts) if count]

    @cached_property
    def _source_columns(self) -> Ints:
        """(feature_count,): the column index of each feature."""
        return np.repeat(np.arange(self.width), self._feature_counts)

    @cached_property
    def feature_count(self) -> int:
        return count_features(self.columns, self.width, self.accepts_categories)

    @cached_property
    def feature_scaling(self) -> Floats | None:
        return None if self.scaling is None else self.scaling[:, self._source_columns]

    @cached_property
    def feature_transform(self) -> ColumnTransform | None:
        return self.column_transform and self.column_transform.take_columns(self._source_columns)

    def get_feature_names(self) -> list[str]:
        if not is_named(self.columns):
            return []
        return [
            name
            for column in self.columns
            for name in [f"{column.name}={value}" for value in column.categories * self.is_one_hot]
            or [column.name]
        ]

    def to_state(self) -> dict[str, Array]:
        arrays = {"width": np.array(self.width), "fills": self.fills, "scaling": self.scaling}
        if self.column_transform is not None:
            arrays["transform"] = self.column_transform.to_array()
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_state(
        cls, state: State, columns: tuple[Column, ...], missing: str | None, accepts_categories: bool
    ) -> "Encoding":
        width = int(get_state_array(state, "width", "i", within=range(1, 2**31)))
        require(
            len(columns) in (0, width),
            "the model's columns do not fit its width",
            reason=Reason.INVALID_MODEL,
        )
        fills = get_state_array(state, "fills", "f", width) if "fills" in state else None
        scaling = get_state_array(state, "scaling", "f", 2, width) if "scaling" in state else None
        is_finite = all(np.isfinite(array).all() for array in (fills, scaling) if array is not None)
        require(
            is_finite and (scaling is None or scaling[1].all()),
            "the model's scaling or fills are not usable",
            reason=Reason.INVALID_MODEL,
        )
        transform = None
        if scaling is not None and "transform" in state:
            transform = ColumnTransform.from_array(get_state_array(state, "transform", "f", 4, width))
        return cls(columns, width, accepts_categories, missing, fills, scaling, transform)


def count_features(columns: Sequence[Column], width: int, accepts_categories: bool) -> int:
    return (
        width if accepts_categories else width + sum(max(len(column.categories) - 1, 0) for column in columns)
    )


def estimate_memory(row_count: int, width: int, feature_count: int, changes_values: bool) -> int:
    """Return an upper bound on the bytes that encoding allocates, excluding the caller's table."""
    return row_count * (
        8 * (3 * width + feature_count) if changes_values or feature_count > width else 2 * width + 32
    )


def _reject_empty_columns(values: Matrix, columns: Sequence[Column]) -> None:
    if len(values) > 1 and (is_empty := np.isnan(values).all(axis=0)).any():
        index = int(is_empty.argmax())
        raise InvalidArgument(
            f"{cell_validation.describe_column(columns, index)} has no values",
            reason=Reason.MISSING_VALUE,
            column=cell_validation.get_column_label(columns, index),
        )
