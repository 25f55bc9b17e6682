"""The interface through which operations reach Parquet data, so that they do not import Dask."""

from typing import Protocol

from covey.errors import FailedPrecondition
from covey.tables.table import Parquet
from covey_service.models.fitted_model import ClusteringModel, FittedModel
from covey_service.operations.context import RequestContext
from covey_service.operations.training import TrainingPlan


class ParquetBackend(Protocol):
    def fit_parquet(self, context: RequestContext, source: Parquet, plan: TrainingPlan) -> ClusteringModel:
        """Fit `plan` on `source`. The model has no labels."""

    def predict_parquet(
        self,
        context: RequestContext,
        source: Parquet,
        output_path: str,
        model: FittedModel,
        missing: str | None,
        with_outlier_scores: bool,
    ) -> int:
        """Write the predictions for `source` to the new directory `output_path`. Return the row count."""


def require_backend(backend: ParquetBackend | None) -> ParquetBackend:
    if backend is None:
        raise FailedPrecondition("Parquet paths need a server with --scheduler and --data-roots")
    return backend
