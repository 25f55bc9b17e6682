"""Deletes the resources whose TTL has passed."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from covey.errors import NotFound
from covey_service.storage.object_store import ObjectStore
from covey_service.storage.repository import iter_expired


class ExpirySweeper:
    def __init__(self, deleters: Mapping[str, Callable[[str, str], None]]) -> None:
        """`deleters` maps each resource type to a function of a namespace and an id."""
        self._deleters = deleters

    def delete_expired(self, objects: ObjectStore, only_type: str = "") -> None:
        """Delete the expired resources in `objects`: of every type, or of `only_type`."""
        for namespace, resource_type, resource_id in iter_expired(objects, only_type):
            with suppress(NotFound):
                self._deleters[resource_type](namespace, resource_id)
