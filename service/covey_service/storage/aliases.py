"""Aliases: the names by which callers refer to models.

An alias is a directory of empty objects named `order.id`, and resolves to the id with the highest order.
A swap only adds an object, so it is atomic in any store, and a late or repeated write cannot undo a newer
one. Superseded entries then move to `history/`, so that a lookup does not list them.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from covey.errors import ResourceExhausted
from covey_service.runtime.validation import require
from covey_service.storage.object_store import ObjectStore

_MAX_NAME_BYTES = 100
_NAME_PATTERN = r"(?P<name>(?:[0-9a-f]{2})+)"
_ORDER_PATTERN = r"(?P<order>\d{20})"
_ID_PATTERN = r"(?P<id>m-[0-9a-f]{32})"
_ALIAS_KEY = re.compile(rf"{_NAME_PATTERN}/{_ORDER_PATTERN}\.{_ID_PATTERN}")
_HISTORY_KEY = re.compile(rf"{_ID_PATTERN}/{_NAME_PATTERN}\.{_ORDER_PATTERN}")


class AliasEntry(NamedTuple):
    """One assignment of `name` to `model_id`. `order` is its time in nanoseconds since the epoch."""

    name: str
    order: int
    model_id: str


def validate_alias(name: str) -> None:
    """Reject a `name` that is not a valid alias."""
    require(
        len(name.encode()) <= _MAX_NAME_BYTES
        and name.isprintable()
        and name == name.strip()
        and "/" not in name,
        f"name must be at most {_MAX_NAME_BYTES} bytes of printable text, "
        "with no slash and no leading or trailing spaces",
        parameter="name",
    )


def _encode_name(name: str) -> str:
    """Hex encoding prevents path traversal, and collisions on a case-insensitive file system."""
    return name.encode().hex()


def _get_alias_key(namespace: str, entry: AliasEntry) -> str:
    return f"spaces/{namespace}/names/{_encode_name(entry.name)}/{entry.order:020}.{entry.model_id}"


def _get_history_key(namespace: str, entry: AliasEntry) -> str:
    return f"spaces/{namespace}/history/{entry.model_id}/{_encode_name(entry.name)}.{entry.order:020}"


def _parse_entries(pattern: re.Pattern[str], keys: list[str]) -> list[AliasEntry]:
    return [
        AliasEntry(bytes.fromhex(match["name"]).decode(errors="replace"), int(match["order"]), match["id"])
        for match in filter(None, map(pattern.fullmatch, keys))
    ]


@dataclass(frozen=True)
class AliasStore:
    """The mapping from (namespace, name) to a model id, and its history."""

    objects: ObjectStore

    def get_latest(self, namespace: str, name: str) -> tuple[int, str]:
        """Return the (order, model id) that `name` resolves to, or (0, "") if it does not exist."""
        entries = self._list_name_entries(namespace, name)
        return (entries[-1].order, entries[-1].model_id) if entries else (0, "")

    def set_alias(self, namespace: str, name: str, order: int, model_id: str) -> str:
        """Point `name` at `model_id` unless an entry has a higher `order`. Return its current id."""
        entry = AliasEntry(name, order, model_id)
        self.objects.create_object(_get_alias_key(namespace, entry), b"")
        *superseded_entries, latest_entry = self._list_name_entries(namespace, name) or [entry]
        for superseded_entry in superseded_entries:
            self.objects.create_object(_get_history_key(namespace, superseded_entry), b"")
            self.objects.delete_object(_get_alias_key(namespace, superseded_entry))
        return latest_entry.model_id

    def delete_alias(self, namespace: str, name: str, model_id: str) -> None:
        """Delete `name` if it resolves to the id `model_id`."""
        entries = self._list_name_entries(namespace, name)
        if not entries or entries[-1].model_id != model_id:
            return
        for entry in entries:  # in ascending order, so that `name` never resolves to an earlier model
            if entry.model_id != model_id:
                with suppress(ResourceExhausted):  # a full disk must not prevent a deletion
                    self.objects.create_object(_get_history_key(namespace, entry), b"")
            self.objects.delete_object(_get_alias_key(namespace, entry))

    def delete_history(self, namespace: str, model_id: str) -> None:
        """Remove `model_id` from the history of every name."""
        prefix = f"spaces/{namespace}/history/{model_id}"
        for key in list(self.objects.iter_keys(prefix)):
            self.objects.delete_object(f"{prefix}/{key}")

    def list_by_model(self, namespace: str) -> dict[str, list[str]]:
        """Return the sorted names that resolve to each model id."""
        latest_ids = {entry.name: entry.model_id for entry in self.list_alias_entries(namespace)}
        names: dict[str, list[str]] = {}
        for name, model_id in latest_ids.items():
            names.setdefault(model_id, []).append(name)
        return names

    def list_alias_entries(self, namespace: str) -> list[AliasEntry]:
        """Return the entries that have not moved to the history, sorted by name and order."""
        keys = [entry.key for entry in self.objects.list_entries(f"spaces/{namespace}/names")]
        return _parse_entries(_ALIAS_KEY, keys)

    def list_history_entries(self, namespace: str) -> list[AliasEntry]:
        """Return the superseded entries. Call it after `list_alias_entries`, or a moving entry is missed."""
        keys = [entry.key for entry in self.objects.list_entries(f"spaces/{namespace}/history")]
        return _parse_entries(_HISTORY_KEY, keys)

    def _list_name_entries(self, namespace: str, name: str) -> list[AliasEntry]:
        """Return the entries of `name` that have not moved to the history, in ascending order."""
        if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
            return []
        directory = _encode_name(name)
        keys = self.objects.iter_keys(f"spaces/{namespace}/names/{directory}")
        return _parse_entries(_ALIAS_KEY, [f"{directory}/{key}" for key in keys])
