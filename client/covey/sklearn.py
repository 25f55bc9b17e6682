"""Any Covey algorithm as a scikit-learn estimator, for pipelines and grid search. It runs in this process."""

import dataclasses
from collections.abc import Mapping, Sized
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from covey.algorithms import Algorithm, AutoCluster, get_scoring_metric
from covey.client import get_shared_client, restore_model
from covey.errors import InvalidArgument
from covey.tables.containers import read_columns
from covey.tables.selection import CellTable
from covey.tables.table import Table
from covey.type_aliases import NumpyArray, TableLike

_ALGORITHM_PREFIX = "algorithm__"


def _count_rows(data: TableLike) -> int:
    rows = next(iter(data.values()), ()) if isinstance(data, Mapping) else data
    return len(rows) if isinstance(rows, Sized) else 0


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`algorithm` is `AutoCluster()` by default. Its fields are parameters too, such as `algorithm__k`.

    After `fit`, `labels_` has the rows' clusters, and `model_` is the `covey.Model`.
    """

    def __init__(
        self, algorithm: Algorithm | None = None, *, scale: str | None = None, missing: str | None = None
    ) -> None:
        self.algorithm = algorithm
        self.scale = scale
        self.missing = missing

    def _get_algorithm(self) -> Algorithm:
        return AutoCluster() if self.algorithm is None else self.algorithm

    def get_params(self, deep: bool = True) -> dict[str, object]:
        parameters: dict[str, object] = super().get_params(deep)
        if deep and isinstance(self.algorithm, Algorithm):
            parameters |= {
                _ALGORITHM_PREFIX + name: value for name, value in dataclasses.asdict(self.algorithm).items()
            }
        return parameters

    def set_params(self, **parameters: object) -> Self:
        nested = [name for name in parameters if name.startswith(_ALGORITHM_PREFIX)]
        fields = {name.removeprefix(_ALGORITHM_PREFIX): parameters.pop(name) for name in nested}
        super().set_params(**parameters)
        if fields:
            self.algorithm = dataclasses.replace(self._get_algorithm(), **fields)
        return self

    def _validate_input(self, data: TableLike, reset: bool) -> TableLike:
        """Apply scikit-learn's checks of shape and names. The cells are left to `Client`'s conversion."""
        is_records = isinstance(data, list | tuple) and any(isinstance(row, Mapping) for row in data[:1])
        if is_records or (isinstance(data, Mapping) and not issparse(data)):
            return data  # scikit-learn has no checks for these, and Predict matches their names
        if hasattr(data, "columns") or (isinstance(data, np.ndarray) and data.dtype.names):
            validate_data(self, data, reset=reset, skip_check_array=True)
            return data
        rows = np.array(data, object) if isinstance(data, list | tuple) else data
        values: NumpyArray = validate_data(self, rows, reset=reset, ensure_all_finite=False, dtype=None)
        if values.dtype == object and dict in set(map(type, values.flat)):
            # scikit-learn's estimator checks require this type and wording.
            raise TypeError("each cell of the X argument must be a string or a number, not a dict")
        return data if isinstance(data, list | tuple | np.ma.MaskedArray) else values

    def fit(self, X: TableLike, y: object = None) -> Self:
        data = self._validate_input(X, reset=True)
        try:
            self.model_ = get_shared_client().fit(
                data, self._get_algorithm(), scale=self.scale, missing=self.missing
            )
        except InvalidArgument as error:
            # scikit-learn's estimator checks look for the sample count in the message.
            error.args = (f"{error} (n_samples={_count_rows(data)})",)
            raise
        self.labels_ = self.model_.labels
        return self

    def predict(self, X: TableLike) -> NDArray[np.int64]:
        check_is_fitted(self)
        return self.model_.predict(self._validate_input(X, reset=False)).labels

    def score(self, X: TableLike, y: object = None) -> float:
        """The silhouette of the predicted clusters, or NaN if there are fewer than two."""
        labels, model = self.predict(X), self.model_
        data: TableLike | Table = self._validate_input(X, reset=False)
        if model.ignored_columns:
            data = CellTable(read_columns(X)).match_columns(model.columns)
        distance = get_scoring_metric(model.algorithm or self._get_algorithm())
        scores = get_shared_client().evaluate(
            data, labels, metrics=["silhouette"], distance=distance, scale=model.scale, missing=model.missing
        )
        return scores["silhouette"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        algorithm = self._get_algorithm()
        accepts_missing = isinstance(algorithm, AutoCluster) or get_scoring_metric(algorithm) in (
            "hamming",
            "gower",
        )
        tags.input_tags.allow_nan = accepts_missing or self.missing is not None
        return tags

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if isinstance(file := state.get("model_"), bytes):  # version 0.1.0 pickled the exported file itself
            self.model_ = restore_model(file)
