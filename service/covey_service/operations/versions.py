"""A name's history: lists its models, points it at one, and gives a model's clusters names."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from covey_service.models.fitted_model import FittedModel, ModelMetadata
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourcePage
from covey_service.operations.context import RequestContext
from covey_service.runtime.validation import require
from covey_service.storage.repository import resolve_page_size

_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class ListVersionsCommand:
    name: str
    page: PageQuery


@dataclass(frozen=True)
class SetAliasCommand:
    name: str
    model: str  # an id or a name


@dataclass(frozen=True)
class RenameClustersCommand:
    model: str  # an id or a name
    names: Mapping[int, str]  # by cluster id; empty text removes a name
    persistence: PersistenceOptions  # only its retry key is used


class VersionOperations:
    def __init__(self, models: ModelRegistry) -> None:
        self._models = models

    def list_versions(
        self, context: RequestContext, command: ListVersionsCommand
    ) -> ResourcePage[ModelMetadata]:
        """A page token is the id of the page's first model."""
        page = command.page
        require(page.page_size >= 0, "page_size cannot be negative", parameter="page_size")
        versions = self._models.list_versions(context.namespace, command.name)
        ids = [version.identity.id for version in versions]
        require(
            page.page_token in ("", *ids),
            "page_token is not a version of this name: list again from the first page",
            parameter="page_token",
        )
        start = ids.index(page.page_token) if page.page_token else 0
        stop = start + resolve_page_size(page.page_size)
        return ResourcePage(versions[start:stop], ids[stop] if stop < len(ids) else "")

    def set_alias(self, context: RequestContext, command: SetAliasCommand) -> ModelMetadata:
        model = self._models.set_alias(
            context.namespace, command.name, command.model, context.reservation.reserve_memory
        )
        return replace(model.metadata, name=command.name)

    def rename_clusters(self, context: RequestContext, command: RenameClustersCommand) -> FittedModel:
        """Store a copy, since the model behind an id never changes. The copy expires with the original."""
        namespace, reserve_memory = context.namespace, context.reservation.reserve_memory
        model = self._models.get_model(namespace, command.model, reserve_memory)
        reserve_memory(model.memory_bytes)
        _validate_names(command.names, set(model.list_cluster_ids()))
        names = {cluster: name for cluster, name in {**model.cluster_names, **command.names}.items() if name}
        identity = model.metadata.identity
        is_id = command.model == identity.id
        persistence = replace(
            command.persistence,
            name=self._models.get_current_name(namespace, model.metadata) if is_id else command.model,
            ttl_ns=identity.expire_time_ns and max(identity.expire_time_ns - time.time_ns(), 1),
        )
        self._models.ensure_storable(namespace, persistence.name)
        renamed = replace(model, cluster_names=names)
        return self._models.add_model(namespace, renamed, persistence, context.execution, None)


def _validate_names(names: Mapping[int, str], cluster_ids: set[int]) -> None:
    for cluster, name in names.items():
        require(
            cluster in cluster_ids,
            f"names has the key {cluster}, but the model has no such cluster",
            parameter="names",
        )
        require(
            len(name) <= _MAX_NAME_LENGTH,
            f"the name of cluster {cluster} has {len(name):,} characters; the limit is {_MAX_NAME_LENGTH}",
            parameter="names",
        )
