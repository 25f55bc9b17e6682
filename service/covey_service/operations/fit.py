"""Fit: trains a new model, refits a stored one, or extends an incremental one with more rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from covey.errors import FailedPrecondition
from covey.tables.table import Parquet
from covey_service.engines.base import ClusteringEngine
from covey_service.engines.capabilities import SupportsUpdate, get_cluster_count, get_scoring_metric
from covey_service.models.builder import ClusteringModelBuilder, estimate_summary_bytes
from covey_service.models.engine_factory import EngineSpec, create_clustering_engine
from covey_service.models.fitted_model import ClusteringModel, FittedModel
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.provenance import AUTO_CLUSTER, Alternative
from covey_service.models.resources import PersistenceOptions
from covey_service.models.training_summary import compute_update_summary, estimate_training_summary_bytes
from covey_service.operations.column_selection import FitTable, split_columns
from covey_service.operations.context import RequestContext
from covey_service.operations.limits import Limits
from covey_service.operations.parquet_backend import ParquetBackend, require_backend
from covey_service.operations.scaling_rules import require_scale_compatible
from covey_service.operations.tables import PreprocessingOptions, TableLoader, TableSource
from covey_service.operations.training import TrainingPlan, train_model
from covey_service.preprocessing.alignment import align_table
from covey_service.runtime.arrays import Array
from covey_service.runtime.validation import require


@dataclass(frozen=True)
class ModelUpdate:
    base_model: str  # an id or a name


@dataclass(frozen=True)
class ModelRefit:
    base_model: str  # an id or a name


@dataclass(frozen=True)
class FitCommand:
    table: TableSource
    algorithm: EngineSpec | Alternative | ModelRefit | ModelUpdate
    preprocessing: PreprocessingOptions
    persistence: PersistenceOptions | None  # None if the model is not to be stored
    weights: Array | None
    profile_columns: Sequence[str]
    ignored_columns: Mapping[str, str]  # the reason for each that the caller left out


def create_limited_engine(spec: EngineSpec, limits: Limits) -> ClusteringEngine:
    """Return the engine of `spec`, after checking its `k` against `limits`."""
    engine = create_clustering_engine(spec)
    limits.check_cluster_count(get_cluster_count(engine) or 0)
    return engine


class FitOperation:
    def __init__(
        self, models: ModelRegistry, tables: TableLoader, limits: Limits, parquet: ParquetBackend | None
    ) -> None:
        self._models, self._tables, self._limits, self._parquet = models, tables, limits, parquet

    def validate_command(self, context: RequestContext, command: FitCommand) -> None:
        """Raise the errors of `fit_model` that need no computation."""
        self._ensure_storable(context, command)
        if isinstance(command.algorithm, ModelUpdate):
            self._tables.load_table(context, command.table)
            return
        plan = self._create_plan(context, command, command.algorithm)
        if isinstance(command.table, Parquet):
            require_backend(self._parquet)
        else:
            self._load_columns(context, command, plan)

    def fit_model(self, context: RequestContext, command: FitCommand) -> FittedModel:
        self._ensure_storable(context, command)
        if isinstance(command.algorithm, ModelUpdate):
            model = self._update_model(context, command, command.algorithm.base_model)
        else:
            model = self._train_model(
                context, command, self._create_plan(context, command, command.algorithm)
            )
        if command.persistence is None:
            return model
        return self._models.add_model(
            context.namespace, model, command.persistence, context.execution, context.job
        )

    def _ensure_storable(self, context: RequestContext, command: FitCommand) -> None:
        if command.persistence is not None:
            self._models.ensure_storable(context.namespace, command.persistence.name)

    def _create_plan(
        self, context: RequestContext, command: FitCommand, algorithm: EngineSpec | Alternative | ModelRefit
    ) -> TrainingPlan:
        preprocessing, base = command.preprocessing, None
        if isinstance(algorithm, ModelRefit):
            _require_base_options(command, "a refit")
            model = self._models.get_model(
                context.namespace, algorithm.base_model, context.reservation.reserve_memory
            )
            if not isinstance(model, ClusteringModel):
                raise FailedPrecondition("a stored search cannot be refitted: search the new table instead")
            base, algorithm = model, model.spec
            preprocessing = PreprocessingOptions(base.scale, base.encoding.missing)
            context.algorithm_label = base.metadata.kind
            if base.selection:
                algorithm = Alternative(base.spec, base.scale, base.encoding.missing, base.selection.options)
        engine, persistence = None, command.persistence
        if isinstance(algorithm, Alternative):
            create_limited_engine(algorithm.spec, self._limits)
        elif algorithm.kind == AUTO_CLUSTER:
            from covey_service.operations.auto_cluster import create_options  # it imports most engines

            self._limits.check_cluster_count(create_options(algorithm).k or 0)
        else:
            engine = create_limited_engine(algorithm, self._limits)
            if preprocessing.scale:
                require_scale_compatible(preprocessing.scale, get_scoring_metric(engine))
        is_transient = persistence is not None and self._models.is_transient(persistence.name)
        return TrainingPlan(algorithm, engine, preprocessing, base, persistence is not None, is_transient)

    def _train_model(
        self, context: RequestContext, command: FitCommand, plan: TrainingPlan
    ) -> ClusteringModel:
        if not isinstance(command.table, Parquet):
            return train_model(context, plan, self._load_columns(context, command, plan), command.weights)
        require(command.weights is None, "a parquet_path takes no sample_weight", parameter="sample_weight")
        require(
            not command.profile_columns,
            "a parquet_path takes no profile_columns",
            parameter="profile_columns",
        )
        return require_backend(self._parquet).fit_parquet(context, command.table, plan)

    def _load_columns(self, context: RequestContext, command: FitCommand, plan: TrainingPlan) -> FitTable:
        if plan.base:
            return self._load_base_columns(context, command.table, plan.base)
        is_automatic = plan.engine is None
        table = self._tables.load_table(context, command.table, allows_non_features=is_automatic)
        if command.profile_columns or (is_automatic and table.columns):
            context.reservation.reserve_memory(table.values.nbytes)
        columns = split_columns(table, command.profile_columns, is_automatic)
        if not command.ignored_columns:
            return columns
        return replace(columns, ignored_columns={**command.ignored_columns, **columns.ignored_columns})

    def _load_base_columns(
        self, context: RequestContext, source: TableSource, base: ClusteringModel
    ) -> FitTable:
        """Return the columns of `base`, with their types. Its profiled columns are optional."""
        profile_columns = base.extra_profile.columns if base.extra_profile else ()
        table = self._tables.load_table(context, source, base.encoding.columns + profile_columns)
        context.reservation.reserve_memory(2 * table.values.nbytes)
        names = {column.name for column in table.columns}
        profile_columns = tuple(column for column in profile_columns if column.name in names)
        features = align_table(table, base.encoding.columns, base.encoding.width)
        self._limits.check_category_count(
            max((len(column.categories) for column in features.columns), default=0)
        )
        profiled = align_table(table, profile_columns, len(profile_columns)) if profile_columns else None
        return FitTable(features, profiled, base.ignored_columns)

    def _update_model(self, context: RequestContext, command: FitCommand, reference: str) -> ClusteringModel:
        require(not isinstance(command.table, Parquet), "an update needs its rows in the request")
        require(command.weights is None, "an update takes no sample_weight", parameter="sample_weight")
        execution, reservation = context.execution, context.reservation
        base = self._models.get_model(context.namespace, reference, reservation.reserve_memory)
        if not (isinstance(base, ClusteringModel) and isinstance(base.engine, SupportsUpdate)):
            kind = base.metadata.kind
            raise FailedPrecondition(f"only a cobweb model takes more rows, and this one is {kind}")
        _require_base_options(command, "an update")
        width, prior_row_count = base.encoding.width, base.metadata.row_count
        columns = base.encoding.columns
        table = align_table(self._tables.load_table(context, command.table, columns), columns, width)
        row_count = len(table.values)
        engine_bytes = base.engine.estimate_memory(prior_row_count + row_count, width)
        reservation.acquire_slot(execution, 4 * table.values.nbytes, engine_bytes)
        encoding = replace(base.encoding, columns=table.columns)  # with the categories that are new
        self._limits.check_category_count(int(encoding.categories.max()))
        encoded = encoding.transform(table.values, None, execution)
        require(
            len(encoded.values) > 0,
            f"the model skips rows with missing values, and all {row_count} rows have one",
        )
        result = base.engine.update(base.state, encoded.features, execution)
        reservation.reserve_memory(estimate_summary_bytes(result, encoded))
        builder = ClusteringModelBuilder(base.spec, base.engine, base.scale, encoding)
        model = builder.build_from_table(result, encoded, execution, prior_row_count)
        reservation.reserve_memory(estimate_training_summary_bytes(model, len(table.values), execution))
        return replace(model, summary=compute_update_summary(base, model, table.values, execution))


def _require_base_options(command: FitCommand, operation: str) -> None:
    preprocessing = command.preprocessing
    options = {
        "scale": preprocessing.scale,
        "missing": preprocessing.missing,
        "profile_columns": command.profile_columns,
    }
    for parameter, value in options.items():
        require(
            not value,
            f"{operation} keeps its model's scale and missing, and its columns",
            parameter=parameter,
        )
