"""The stored models that each name has pointed to, and those among them that retention may delete."""

from contextlib import suppress
from functools import partial

from covey.errors import NotFound
from covey.v1.model_pb2 import ModelInfo
from covey.v1.stored_pb2 import StoredModel
from covey_service.storage.aliases import AliasEntry, AliasStore
from covey_service.storage.repository import UNREADABLE_ERRORS, Repository, map_concurrently


class VersionHistory:
    def __init__(self, repository: Repository[StoredModel, ModelInfo], aliases: AliasStore) -> None:
        self._repository, self._aliases = repository, aliases
        # namespace -> model id -> the result of `_read_header_entry`. Headers are immutable.
        self._header_entries: dict[str, dict[str, AliasEntry | None]] = {}

    def list_version_ids(self, namespace: str) -> dict[str, list[str]]:
        """Return each name's distinct model ids, from the most recently assigned to the least."""
        alias_entries = self._aliases.list_alias_entries(namespace)
        entries = alias_entries + self._aliases.list_history_entries(namespace)
        header_entries = self._load_header_entries(namespace)
        entries += filter(None, header_entries.values())
        # A name's current model is first even if a skewed clock gave an earlier one a higher order.
        current_entries = {entry.name: entry for entry in alias_entries}.values()
        version_ids: dict[str, dict[str, None]] = {}
        for entry in (*current_entries, *sorted(entries, reverse=True)):
            if entry.model_id in header_entries:
                version_ids.setdefault(entry.name, {})[entry.model_id] = None
        return {name: list(model_ids) for name, model_ids in version_ids.items()}

    def list_excess_ids(self, namespace: str, name: str, keep_versions: int) -> list[str]:
        """Return the versions of `name` that are not among the `keep_versions` newest of any name."""
        version_ids = self.list_version_ids(namespace)
        retained_ids = {model_id for ids in version_ids.values() for model_id in ids[:keep_versions]}
        return [model_id for model_id in version_ids.get(name, ()) if model_id not in retained_ids]

    def _load_header_entries(self, namespace: str) -> dict[str, AliasEntry | None]:
        """Return `_read_header_entry` of every stored model, reading only the headers that are new."""
        cached_entries = self._header_entries.get(namespace, {})
        model_ids = list(self._repository.iter_ids(namespace))
        new_ids = [model_id for model_id in model_ids if model_id not in cached_entries]
        new_entries = map_concurrently(partial(self._read_header_entry, namespace), new_ids)
        entries = cached_entries | dict(zip(new_ids, new_entries, strict=True))
        self._header_entries[namespace] = entries = {model_id: entries[model_id] for model_id in model_ids}
        return entries

    def _read_header_entry(self, namespace: str, model_id: str) -> AliasEntry | None:
        """Return the name that a format 1 file was stored under. Its writer did not record a history."""
        with suppress(NotFound, *UNREADABLE_ERRORS):
            info, format_version = self._repository.read_info_and_version(namespace, model_id)
            if format_version == 1 and info.name:
                return AliasEntry(info.name, info.create_time.ToNanoseconds(), model_id)
        return None
