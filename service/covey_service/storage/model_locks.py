"""Mutual exclusion, across replicas, between pointing a name at a model and deleting it by retention.

Each side creates its own marker and then lists the other side's (the flags of Dekker's algorithm). Listings
are strongly consistent, so at least one of two concurrent sides sees the other. Retention then skips the
model, and the alias writer waits.
"""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from covey.errors import Unavailable
from covey_service.storage.object_store import ABANDONED_SECONDS, STORE_ERRORS, ObjectStore

_Purpose = Literal["alias", "delete"]
_MARKER_PATTERN = re.compile(r"(alias|delete)\.(\d+)\.[0-9a-f]+")
_WAIT_SECONDS, _POLL_SECONDS = 5.0, 0.05


@dataclass(frozen=True)
class ModelLocks:
    objects: ObjectStore

    @contextmanager
    def lock_for_alias(self, namespace: str, model_id: str) -> Iterator[None]:
        """If the model exists at any time in the block, retention does not delete it during the block."""
        with self._hold_marker(namespace, model_id, "alias"):
            deadline = time.monotonic() + _WAIT_SECONDS
            while self._has_marker(namespace, model_id, "delete"):
                if time.monotonic() > deadline:
                    raise Unavailable(f"model {model_id} is being deleted by --keep-versions")
                time.sleep(_POLL_SECONDS)
            yield

    @contextmanager
    def try_lock_for_deletion(self, namespace: str, model_id: str) -> Iterator[bool]:
        """Yield whether the lock was acquired. If so, no name is pointed at the model during the block."""
        with self._hold_marker(namespace, model_id, "delete"):
            yield not self._has_marker(namespace, model_id, "alias")

    @contextmanager
    def _hold_marker(self, namespace: str, model_id: str, purpose: _Purpose) -> Iterator[None]:
        key = f"{_get_prefix(namespace, model_id)}/{purpose}.{int(time.time())}.{secrets.token_hex(8)}"
        self.objects.create_object(key, b"")
        try:
            yield
        finally:
            with suppress(*STORE_ERRORS):  # the marker expires after `ABANDONED_SECONDS`
                self.objects.delete_object(key)

    def _has_marker(self, namespace: str, model_id: str, purpose: _Purpose) -> bool:
        """Return whether the model has a marker for `purpose`. Delete the markers of crashed processes."""
        prefix = _get_prefix(namespace, model_id)
        for match in filter(None, map(_MARKER_PATTERN.fullmatch, self.objects.iter_keys(prefix))):
            if time.time() - int(match[2]) > ABANDONED_SECONDS:
                self.objects.delete_object(f"{prefix}/{match[0]}")
            elif match[1] == purpose:
                return True
        return False


def _get_prefix(namespace: str, model_id: str) -> str:
    return f"spaces/{namespace}/locks/{model_id}"
