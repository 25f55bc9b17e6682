"""What a result needs from the client that returned it."""

import os
from collections.abc import Sequence
from typing import Protocol

from covey.results.prediction import Prediction
from covey.results.rules import Rules
from covey.results.stored import Dataset, ProgressCallback
from covey.tables.table import Parquet, Table
from covey.type_aliases import TableLike

Data = TableLike | Table | Dataset | Parquet
FilePath = str | os.PathLike[str]


class StoredModelHandle(Protocol):
    """A `Model`, a `ModelInfo` or a stored `SearchResult`."""

    @property
    def id(self) -> str: ...


ModelReference = StoredModelHandle | str


class PredictClient(Protocol):
    """The part of `Client` that both a `Model` and a `SearchResult` call."""

    def save_report(self, result: ModelReference, path: FilePath, data: Data | None = None) -> None: ...

    def get_rules(self, model: ModelReference, *, cluster: int | None = None) -> Rules: ...

    def to_sql(
        self,
        model: ModelReference,
        table_name: str,
        dialect: str = "duckdb",
        *,
        rules: bool = False,
        cluster_column: str = "cluster",
        columns: Sequence[str] | None = None,
        cluster: int | None = None,
    ) -> str: ...

    def predict(
        self,
        model: ModelReference,
        data: Data,
        *,
        missing: str | None = None,
        outlier_scores: bool = False,
        drift: bool = False,
        output_path: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Prediction: ...
