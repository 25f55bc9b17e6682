"""Predict and Cut: labels from a stored model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from covey.errors import InvalidArgument
from covey.tables.table import Parquet
from covey_service.models.drift.detection import DriftReport, estimate_drift_bytes
from covey_service.models.fitted_model import ClusteringModel, ModelPrediction, create_no_dendrogram_error
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.training_summary import detect_drift, require_summary
from covey_service.operations.context import RequestContext
from covey_service.operations.parquet_backend import ParquetBackend, require_backend
from covey_service.operations.tables import TableLoader, TableSource
from covey_service.runtime.arrays import Ints
from covey_service.runtime.validation import require


@dataclass(frozen=True)
class PredictCommand:
    model: str  # an id or a name
    table: TableSource
    missing: str | None
    with_outlier_scores: bool
    output_path: str  # only for a Parquet table
    with_drift: bool = False


@dataclass(frozen=True)
class WrittenPrediction:
    """The result of a prediction that went to Parquet files."""

    model_id: str
    row_count: int


@dataclass(frozen=True)
class CutCommand:
    model: str  # an id or a name
    k: int | None
    threshold: float | None


class PredictOperation:
    def __init__(
        self,
        models: ModelRegistry,
        tables: TableLoader,
        parquet: ParquetBackend | None,
        on_drift: Callable[[DriftReport], None],
    ) -> None:
        self._models, self._tables, self._parquet = models, tables, parquet
        self._on_drift = on_drift

    def predict(
        self, context: RequestContext, command: PredictCommand
    ) -> ModelPrediction | WrittenPrediction:
        source, reserve_memory = command.table, context.reservation.reserve_memory
        model = self._models.get_model(context.namespace, command.model, reserve_memory)
        context.algorithm_label = model.metadata.kind
        if command.with_drift:
            require_summary(model, "the training distribution, which drift is measured against", "drift")
            message = "drift needs its rows in the request or in a data set, not at a parquet_path"
            require(not isinstance(source, Parquet), message, parameter="drift")
        if isinstance(source, Parquet) or command.output_path:
            backend = require_backend(self._parquet)
            if not (isinstance(source, Parquet) and command.output_path):
                raise InvalidArgument("parquet_path and output_path go together", parameter="output_path")
            row_count = backend.predict_parquet(
                context, source, command.output_path, model, command.missing, command.with_outlier_scores
            )
            return WrittenPrediction(model.metadata.identity.id, row_count)
        table = self._tables.load_table(context, source, model.encoding.columns)
        # Predict takes no slot, so that it never waits behind a search.
        reserve_memory(len(table.values) * model.prediction_bytes_per_row)
        prediction = model.predict(
            table, command.missing, command.with_outlier_scores, context.execution, reserve_memory
        )
        if not command.with_drift:
            return prediction
        reserve_memory(estimate_drift_bytes(len(table.values), model.encoding.width))
        report = detect_drift(model, table, prediction.labels, context.execution)
        self._on_drift(report)
        return replace(prediction, drift=report)

    def cut_tree(self, context: RequestContext, command: CutCommand) -> Ints:
        """Return the labels of a model's training rows at another cut of its dendrogram."""
        model = self._models.get_model(context.namespace, command.model, context.reservation.reserve_memory)
        if not isinstance(model, ClusteringModel):
            raise create_no_dendrogram_error(model)
        return model.cut_tree(command.k, command.threshold)
