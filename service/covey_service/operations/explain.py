"""GetRules and ExportSql: a stored model in a form that people and databases can use."""

from collections.abc import Sequence
from dataclasses import dataclass

from covey_service.models.fitted_model import FittedModel
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.rules.rule_set import Rule
from covey_service.models.sql.options import SqlOptions
from covey_service.models.training_summary import list_rules
from covey_service.operations.context import RequestContext
from covey_service.runtime.validation import require

_BYTES_PER_RULE = 4096


@dataclass(frozen=True)
class GetRulesCommand:
    model: str  # an id or a name
    cluster: int | None  # None for every cluster


@dataclass(frozen=True)
class ModelRules:
    rules: Sequence[Rule]
    row_count: int  # that they were measured on


@dataclass(frozen=True)
class ExportSqlCommand:
    model: str  # an id or a name
    options: SqlOptions


class ExplainOperations:
    def __init__(self, models: ModelRegistry) -> None:
        self._models = models

    def get_rules(self, context: RequestContext, command: GetRulesCommand) -> ModelRules:
        model = self._load_model(context, command.model, command.cluster)
        context.reservation.reserve_memory(_BYTES_PER_RULE * model.metadata.cluster_count)
        return ModelRules(*list_rules(model, command.cluster))

    def export_sql(self, context: RequestContext, command: ExportSqlCommand) -> str:
        from covey_service.models.sql import export  # it imports sqlglot and several engines

        model = self._load_model(context, command.model, command.options.cluster)
        context.reservation.acquire_slot(context.execution, export.estimate_memory(model, command.options), 0)
        return export.export_sql(model, command.options, context.execution)

    def _load_model(self, context: RequestContext, reference: str, cluster: int | None) -> FittedModel:
        model = self._models.get_model(context.namespace, reference, context.reservation.reserve_memory)
        context.algorithm_label = model.metadata.kind
        require(
            cluster is None or cluster in model.list_cluster_ids(),
            f"the model has no cluster {cluster}",
            parameter="cluster",
        )
        return model
