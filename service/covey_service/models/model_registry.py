"""Stores, finds and deletes models, by id and by name."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from covey.errors import NotFound, Unavailable
from covey.v1.model_pb2 import ModelInfo
from covey.v1.stored_pb2 import StoredModel
from covey_service.models import serialization
from covey_service.models.fitted_model import FittedModel, ModelMetadata
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourcePage, create_identity
from covey_service.models.version_history import VersionHistory
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require
from covey_service.scheduling.job_repository import JobRepository
from covey_service.storage.aliases import AliasStore, validate_alias
from covey_service.storage.cache import Cache
from covey_service.storage.model_locks import ModelLocks
from covey_service.storage.object_store import STORE_ERRORS
from covey_service.storage.reference_cache import ReferenceCache
from covey_service.storage.repository import Repository

_LOAD_BYTES_PER_FILE_BYTE = 4
_MAX_DELETIONS_PER_SWAP = 100  # bounds the delay of a swap when retention is first enabled


class ModelRegistry:
    """A `reference` is a model's id or name.

    Without `persists_unnamed` (local mode), an unnamed model is transient: it lives only while the cache,
    a caller's result or a job refers to it. `keep_versions` limits each name's history; None keeps it all.
    """

    def __init__(
        self,
        repository: Repository[StoredModel, ModelInfo],
        cache: Cache[FittedModel],
        persists_unnamed: bool,
        keep_versions: int | None = None,
    ) -> None:
        require(
            keep_versions is None or keep_versions >= 1,
            f"keep_versions must be at least 1, but is {keep_versions}",
            parameter="keep_versions",
        )
        self._repository, self._cache, self._persists_unnamed = repository, cache, persists_unnamed
        self._aliases, self._locks = AliasStore(repository.objects), ModelLocks(repository.objects)
        self._history, self._keep_versions = VersionHistory(repository, self._aliases), keep_versions
        self._references = ReferenceCache(self._find_existing_id)
        self._transient_models: WeakValueDictionary[str, FittedModel] = WeakValueDictionary()
        self._job_models: dict[str, FittedModel] = {}  # transient models, by the id of their job
        self._load_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()

    def inherit_transient_models(self, parent: "ModelRegistry") -> None:
        """In a forked child, take over the transient models of the parent process's registry."""
        self._transient_models, self._job_models = parent._transient_models, parent._job_models

    def is_transient(self, name: str) -> bool:
        """Whether a model called `name` stays in memory instead of the store."""
        return not name and not self._persists_unnamed

    def ensure_storable(self, namespace: str, name: str) -> None:
        """Raise if a model called `name` could not be stored, so that no work is wasted on it."""
        if name:
            self._validate_name(name)
        if not self.is_transient(name):
            self._repository.objects.ensure_writable()
            with self._repository.quota.reserve_space(namespace, 0):
                pass

    def add_model(
        self,
        namespace: str,
        model: FittedModel,
        options: PersistenceOptions,
        execution: ExecutionContext,
        job: JobRepository | None,
    ) -> FittedModel:
        """Store `model` and return it with its identity. A retry returns the first attempt's model."""
        name, source = options.name, model.metadata
        # An alias is ordered by its model's time, which must increase even if another clock is ahead.
        min_time_ns = self._aliases.get_latest(namespace, name)[0] + 1 if name else 0
        identity = create_identity(self._repository, namespace, options, min_time_ns)
        metadata = ModelMetadata(source.kind, source.row_count, source.cluster_count, identity, name)
        model = replace(model, metadata=metadata)
        if self.is_transient(name):
            model = self._transient_models.setdefault(identity.id, model)
            self._cache.put((namespace, identity.id), model, model.memory_bytes)
            if job:
                self._job_models[job.id] = model
            return model
        execution.raise_if_stopped()
        if job:
            # The alias order is already fixed: however long this owner is paused from here on, its alias
            # loses to any that is written after the job ends.
            job.require_ownership()
        if not self._repository.add_resource(namespace, serialization.serialize_model(model)):
            model = self._read_model(namespace, identity.id)
        if name:
            self._write_alias(namespace, name, model.metadata.identity.create_time_ns or 0, model)
            self._apply_retention(namespace, name)
        return model

    def set_alias(
        self,
        namespace: str,
        name: str,
        reference: str,
        reserve_memory: Callable[[int], None] = lambda _: None,
    ) -> FittedModel:
        """Point `name` at a model, and return the model. A transient model is stored, under the same id."""
        require(bool(name), "name must not be empty", parameter="name")
        self._validate_name(name)
        model = self._fetch_model(namespace, reference, reserve_memory)  # rejects a damaged model
        model_id = model.metadata.identity.id
        with self._locks.lock_for_alias(namespace, model_id):
            if model_id in self._transient_models:
                self._repository.add_resource(namespace, serialization.serialize_model(model))
                self._transient_models.pop(model_id, None)
            self._repository.get_size(namespace, model_id)  # retention may have deleted it before the lock
            order = max(time.time_ns(), self._aliases.get_latest(namespace, name)[0] + 1)
            self._write_alias(namespace, name, order, model)
        self._apply_retention(namespace, name)
        return model

    def list_versions(self, namespace: str, name: str) -> list[ModelMetadata]:
        """Return each stored model that `name` has pointed to, from the most recently assigned."""
        require(bool(name), "name must not be empty", parameter="name")
        self._validate_name(name)
        model_ids = self._history.list_version_ids(namespace).get(name, [])
        infos = self._repository.read_infos(model_ids, partial(self._repository.read_info, namespace))
        if not infos:
            raise self._repository.create_not_found_error(name)
        return self._decode_with_current_names(namespace, infos, name)

    def get_model(self, namespace: str, reference: str, reserve_memory: Callable[[int], None]) -> FittedModel:
        """Return a model; in an outage, the cached one. `reserve_memory` gets a byte count before a read."""
        if reference in self._transient_models:
            return self._load_model(namespace, reference, reserve_memory)
        key = namespace, reference
        model, is_fresh = self._get_cached_model(key)
        if model is None:
            return self._fetch_model(namespace, reference, reserve_memory)
        if is_fresh and not model.metadata.identity.is_expired():
            return model
        if self._references.wait_for_revalidation(key):
            current_model, is_fresh = self._get_cached_model(key)
            if current_model and is_fresh and not current_model.metadata.identity.is_expired():
                return current_model
            with suppress(Unavailable):
                return self._fetch_model(namespace, reference, reserve_memory)
        if model.metadata.identity.is_expired():
            raise self._repository.create_not_found_error(reference)
        self._references.record_stale_use(key)
        return model

    def get_staleness_seconds(self) -> float:
        """Return the greatest time since revalidation of a model that is served during an outage, or 0."""
        return self._references.get_staleness_seconds()

    def get_current_name(self, namespace: str, metadata: ModelMetadata, preferred_name: str = "") -> str:
        """Return a name that points to a model, or "". In an outage, only cached names are considered."""
        model_id = metadata.identity.id
        if model_id in self._transient_models:
            return ""
        name = metadata.name if self._repository.is_id(preferred_name) else preferred_name or metadata.name
        if not self._references.is_store_failing((namespace, model_id)):
            with suppress(Unavailable):
                if self._aliases.get_latest(namespace, name)[1] == model_id:
                    return name
                return _choose_name(self._aliases.list_by_model(namespace).get(model_id, []), metadata.name)
        references = self._references.list_references(namespace, model_id)
        return _choose_name([reference for reference in references if reference != model_id], name)

    def get_job_model(self, job_id: str) -> FittedModel | None:
        """Return the transient model that a job created, if any."""
        return self._job_models.get(job_id)

    def release_job_model(self, job_id: str) -> None:
        self._job_models.pop(job_id, None)

    def list_models(self, namespace: str, request: PageQuery) -> ResourcePage[ModelMetadata]:
        transient_metadata = {
            model.metadata.identity.id: model.metadata
            for weak_reference in self._transient_models.valuerefs()
            if (model := weak_reference()) and not model.metadata.identity.is_expired()
        }

        def read_info(model_id: str) -> ModelInfo:
            if model_id not in transient_metadata:
                return self._repository.read_info(namespace, model_id)
            info = ModelInfo()
            serialization.encode_metadata(info, transient_metadata[model_id])
            return info

        infos, token = self._repository.list_page(namespace, request, read_info, list(transient_metadata))
        return ResourcePage(self._decode_with_current_names(namespace, infos), token)

    def delete_model(self, namespace: str, reference: str) -> None:
        """Delete a model, every name that points to it, and its entries in the names' histories."""
        model_id = self._resolve_reference(namespace, reference)
        was_transient = self._transient_models.pop(model_id, None) is not None
        was_live = was_transient or self._delete_stored_model(namespace, model_id)
        self._references.record_write((namespace, model_id), "")
        self._cache.discard((namespace, model_id))
        if not was_live:
            raise self._repository.create_not_found_error(reference)

    def _validate_name(self, name: str) -> None:
        validate_alias(name)
        require(not self._repository.is_id(name), "name must not look like a model's id", parameter="name")

    def _decode_with_current_names(
        self, namespace: str, infos: Sequence[ModelInfo], preferred_name: str = ""
    ) -> list[ModelMetadata]:
        names = self._aliases.list_by_model(namespace)
        return [
            replace(
                serialization.decode_metadata(info),
                name=_choose_name(names.get(info.id, []), preferred_name, info.name),
            )
            for info in infos
        ]

    def _write_alias(self, namespace: str, name: str, order: int, model: FittedModel) -> None:
        key, model_id, current_id = (namespace, name), model.metadata.identity.id, None
        try:
            current_id = self._aliases.set_alias(namespace, name, order, model_id)
            if current_id == model_id and self._references.is_in_use(key):  # it must survive an outage
                self._cache.put((namespace, model_id), model, model.memory_bytes)
        finally:
            self._references.record_write(key, current_id)

    def _apply_retention(self, namespace: str, name: str) -> None:
        """Delete the excess versions of `name`. After a store error, the next swap retries."""
        if self._keep_versions is None:
            return
        list_excess_ids = partial(self._history.list_excess_ids, namespace, name, self._keep_versions)
        with suppress(*STORE_ERRORS):
            excess_ids = list_excess_ids()[-_MAX_DELETIONS_PER_SWAP:]
            with ExitStack() as locks:
                locked_ids = {
                    model_id
                    for model_id in excess_ids
                    if locks.enter_context(self._locks.try_lock_for_deletion(namespace, model_id))
                }
                # A name may have been pointed at a model before its lock was acquired.
                for model_id in locked_ids and locked_ids.intersection(list_excess_ids()):
                    with suppress(NotFound):
                        self.delete_model(namespace, model_id)

    def _get_cached_model(self, key: tuple[str, str]) -> tuple[FittedModel | None, bool]:
        """Return the model that `key` last resolved to, if it is cached, and whether that is fresh."""
        model_id, is_fresh = self._references.get_model_id(key)
        return self._cache.get((key[0], model_id)) if model_id else None, is_fresh

    def _fetch_model(
        self, namespace: str, reference: str, reserve_memory: Callable[[int], None]
    ) -> FittedModel:
        """Resolve `reference` in the store, and return its model."""
        missing_id = ""
        while True:
            start_time = time.monotonic()
            model_id = self._resolve_reference(namespace, reference)
            if model_id == missing_id:
                raise self._repository.create_not_found_error(reference)
            try:
                model = self._load_model(namespace, model_id, reserve_memory)
            except NotFound:  # the name may have moved to another model just before this one was deleted
                self._cache.discard((namespace, model_id))
                missing_id = model_id
                continue
            if model_id not in self._transient_models:
                for cached_reference in {reference, model_id}:
                    self._references.record_lookup((namespace, cached_reference), model_id, start_time)
            return model

    def _find_existing_id(self, namespace: str, reference: str) -> str:
        model_id = self._resolve_reference(namespace, reference)
        self._repository.get_size(namespace, model_id)
        return model_id

    def _resolve_reference(self, namespace: str, reference: str) -> str:
        if self._repository.is_id(reference):
            return reference
        require(bool(reference), "model must be a model's id or name", parameter="model")
        if model_id := self._aliases.get_latest(namespace, reference)[1]:
            return model_id
        raise self._repository.create_not_found_error(reference)

    def _load_model(
        self, namespace: str, model_id: str, reserve_memory: Callable[[int], None]
    ) -> FittedModel:
        cache_key = namespace, model_id
        if model := self._transient_models.get(model_id):
            if model.metadata.identity.is_expired():
                raise self._repository.create_not_found_error(model_id)
            if self._cache.get(cache_key) is None:  # a hit marks it as recently used
                self._cache.put(cache_key, model, model.memory_bytes)
            return model
        file_bytes = self._repository.get_size(namespace, model_id)
        with self._lock:
            load_lock = self._load_locks.setdefault(model_id, threading.Semaphore())
        with load_lock:  # concurrent calls read the file once
            model = self._cache.get(cache_key)
            # A request that is repeated after its model expired stores a new model under the same id.
            if model is None or model.metadata.identity.is_expired():
                self._cache.discard(cache_key)
                reserve_memory(_LOAD_BYTES_PER_FILE_BYTE * file_bytes)
                model = self._read_model(namespace, model_id)
                self._cache.put(cache_key, model, model.memory_bytes)
        return model

    def _read_model(self, namespace: str, model_id: str) -> FittedModel:
        return serialization.deserialize_model(self._repository.read_resource(namespace, model_id))

    def _delete_stored_model(self, namespace: str, model_id: str) -> bool:
        """Delete the file last, so that a retry finds it. Return False if it was absent or had expired."""
        was_live = self._repository.has_resource(namespace, model_id)
        for name in self._aliases.list_by_model(namespace).get(model_id, []):
            try:
                self._aliases.delete_alias(namespace, name, model_id)
            finally:
                self._references.record_write((namespace, name), None)
        self._aliases.delete_history(namespace, model_id)
        self._repository.delete_resource(namespace, model_id)
        return was_live


def _choose_name(names: Sequence[str], *preferred_names: str) -> str:
    """Return the first of `preferred_names` that is in `names`, or else the first of `names` if any."""
    return next((name for name in (*preferred_names, *names) if name in names), "")
