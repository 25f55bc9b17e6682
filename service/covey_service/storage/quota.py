"""The limit on the bytes that each namespace stores."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from covey.errors import Reason, ResourceExhausted
from covey_service.storage.object_store import ObjectStore

# Checkpoints are exempt from the quota. Otherwise a job's checkpoints could leave no space for its result.
CHECKPOINT_PREFIX = "level-"
# Other replicas' writes are counted with up to this delay, so together the replicas can exceed the limit.
_USAGE_TTL_SECONDS = 30


class Quota:
    """Enforces `limit` bytes per namespace. `used` maps a namespace to its last known usage in bytes."""

    def __init__(self, objects: ObjectStore, limit: float = math.inf) -> None:
        self._objects, self.limit_bytes = objects, limit
        self.used_bytes: dict[str, int] = {}
        self._refresh_times: dict[str, float] = {}
        # A listing can miss the writes that are in flight, and those that complete while it runs.
        self._in_flight_bytes: Counter[str] = Counter()
        self._cumulative_written_bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def reserve_space(self, namespace: str, size: int) -> Iterator[None]:
        """Reserve `size` bytes for a write in the block, or raise `ResourceExhausted`."""
        if self.limit_bytes == math.inf:
            yield
            return
        is_fresh = time.monotonic() - self._refresh_times.get(namespace, -math.inf) < _USAGE_TTL_SECONDS
        if not (is_fresh and self._try_reserve(namespace, size)):
            self._refresh_usage(namespace)  # only a listing accounts for deletions
            if not self._try_reserve(namespace, size):
                raise ResourceExhausted(
                    f"the quota of {self.limit_bytes:,.0f} bytes is full: "
                    f"{self._get_usage(namespace):,} are used "
                    f"and this write needs {size:,}. Delete models, data sets or jobs, or raise --quota",
                    reason=Reason.LIMIT_EXCEEDED,
                    parameter="quota",
                )
        try:
            yield
        finally:
            with self._lock:
                self._in_flight_bytes[namespace] -= size
                self._cumulative_written_bytes[namespace] += size
                self.used_bytes[namespace] += size

    def _get_usage(self, namespace: str) -> int:
        return self.used_bytes[namespace] + self._in_flight_bytes[namespace]

    def _try_reserve(self, namespace: str, size: int) -> bool:
        with self._lock:
            if self._get_usage(namespace) + size > self.limit_bytes:
                return False
            self._in_flight_bytes[namespace] += size
            return True

    def _refresh_usage(self, namespace: str) -> None:
        written_before = self._cumulative_written_bytes[namespace]
        entries = self._objects.list_entries(f"spaces/{namespace}")
        listed_bytes = sum(entry.size for entry in entries if f"/{CHECKPOINT_PREFIX}" not in entry.key)
        with self._lock:
            self.used_bytes[namespace] = (
                listed_bytes + self._cumulative_written_bytes[namespace] - written_before
            )
            self._refresh_times[namespace] = time.monotonic()
