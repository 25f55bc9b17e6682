"""Caches the model id that each name or id resolves to, and revalidates it in background threads.

This is HTTP's `stale-if-error`: a stale entry is used only while the store fails or does not respond.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cachetools import LRUCache

from covey.errors import NotFound
from covey_service.storage.object_store import STORE_ERRORS

MAX_STALENESS_SECONDS = 2.0  # how long an entry is used without revalidation while the store is healthy
_REFRESH_SECONDS = 1.0  # the age at which a use starts a revalidation, so that a busy entry is never stale
_TIMEOUT_SECONDS = 1.0  # a lookup that takes longer indicates an outage
_FAILURE_MEMORY_SECONDS = 1.0  # how long after a failed lookup no caller waits for another
_STALENESS_WINDOW_SECONDS = 60.0
_POLL_SECONDS = 0.05
_MAX_ENTRIES = 10_000
_MAX_THREADS = 8

Key = tuple[str, str]  # a namespace, and a model's id or name


class _Entry(NamedTuple):
    model_id: str  # empty if the reference does not exist
    update_time: float  # the start of the lookup, or the end of the write, on the `time.monotonic` clock
    is_verified: bool  # False after a write, which a concurrent write may have superseded

    def is_younger_than(self, seconds: float) -> bool:
        return self.is_verified and time.monotonic() - self.update_time < seconds


class ReferenceCache:
    """`look_up` queries the store for the id of the existing model that a key resolves to."""

    def __init__(self, look_up: Callable[[str, str], str]) -> None:
        self._look_up = look_up
        self._entries: LRUCache[Key, _Entry] = LRUCache(_MAX_ENTRIES)
        self._queued_keys: dict[Key, None] = {}  # an ordered set
        self._start_times: dict[Key, float] = {}  # of the running lookups, oldest first
        self._thread_count = 0
        self._success_time = self._failure_time = self._stale_use_time = -math.inf
        self._staleness_seconds = 0.0
        self._condition = threading.Condition()

    def get_model_id(self, key: Key) -> tuple[str, bool]:
        """Return the last known id, or "" if there is none, and whether it is fresh."""
        with self._condition:
            entry = self._entries.get(key)
            if entry is None or not entry.model_id:
                return "", False
            if entry.is_younger_than(_REFRESH_SECONDS):
                return entry.model_id, True
            self._schedule_lookup(key)
            return entry.model_id, entry.is_younger_than(MAX_STALENESS_SECONDS)

    def is_in_use(self, key: Key) -> bool:
        """Return whether a caller has read the model that `key` resolves to, or an earlier one."""
        with self._condition:
            entry = self._entries.get(key)
            return entry is not None and bool(entry.model_id)

    def wait_for_revalidation(self, key: Key) -> bool:
        """Wait for the lookup that `get_model_id` started. Return False, without waiting, in an outage."""
        with self._condition:
            while not self.is_store_failing(key):
                if key not in self._queued_keys and key not in self._start_times:
                    return True
                self._condition.wait(_POLL_SECONDS)
            return False

    def is_store_failing(self, key: Key) -> bool:
        """Return whether the lookup of `key` is overdue, or the most recent lookups failed or are overdue."""
        with self._condition:
            now = time.monotonic()
            overdue_time = now - _TIMEOUT_SECONDS
            oldest_start_time = next(iter(self._start_times.values()), now)
            return (
                self._start_times.get(key, now) < overdue_time
                or max(oldest_start_time, self._success_time) < overdue_time
                or self._failure_time > max(self._success_time, now - _FAILURE_MEMORY_SECONDS)
            )

    def record_lookup(self, key: Key, model_id: str, start_time: float) -> None:
        """Cache the result of a lookup, unless a write or another lookup followed its `start_time`."""
        with self._condition:
            self._success_time = time.monotonic()
            entry = self._entries.get(key)
            if start_time > entry.update_time if entry else model_id:
                self._entries[key] = _Entry(model_id, start_time, is_verified=True)

    def record_write(self, key: Key, model_id: str | None) -> None:
        """Force a revalidation of `key`. `model_id` is its new value, or None if that is unknown."""
        with self._condition:
            previous_id = entry.model_id if (entry := self._entries.get(key)) else ""
            if model_id is None or not previous_id:  # only a read caches a reference
                model_id = previous_id
            self._entries[key] = _Entry(model_id, time.monotonic(), is_verified=False)

    def record_stale_use(self, key: Key) -> None:
        with self._condition:
            if entry := self._entries.get(key):
                now = time.monotonic()
                self._staleness_seconds = max(self.get_staleness_seconds(), now - entry.update_time)
                self._stale_use_time = now

    def get_staleness_seconds(self) -> float:
        """Return the greatest age of an entry used in the current outage, or 0 if none is in use."""
        with self._condition:
            window_start = max(self._success_time, time.monotonic() - _STALENESS_WINDOW_SECONDS)
            return self._staleness_seconds if self._stale_use_time > window_start else 0.0

    def list_references(self, namespace: str, model_id: str) -> list[str]:
        """Return the sorted names, and the id, that were last known to resolve to `model_id`."""
        with self._condition:
            entries = list(self._entries.items())
        return sorted(key[1] for key, entry in entries if (key[0], entry.model_id) == (namespace, model_id))

    def _schedule_lookup(self, key: Key) -> None:
        if key in self._queued_keys or key in self._start_times:
            return
        self._queued_keys[key] = None
        if self._thread_count < _MAX_THREADS:
            # Unlike an executor's threads, a daemon thread that is blocked on the store does not delay exit.
            threading.Thread(target=self._run_lookups, name="covey-revalidation", daemon=True).start()
            self._thread_count += 1

    def _record_revalidation(self, key: Key, model_id: str, start_time: float) -> None:
        """If the name has moved, keep the previous id as a fallback until a caller loads the new model."""
        with self._condition:
            entry = self._entries.get(key)
            if entry and entry.model_id != model_id:
                self._entries[key] = entry._replace(is_verified=False)
                self._success_time = time.monotonic()
            else:
                self.record_lookup(key, model_id, start_time)

    def _run_lookups(self) -> None:
        while True:
            with self._condition:
                if not self._queued_keys:
                    self._thread_count -= 1
                    return
                key = next(iter(self._queued_keys))
                del self._queued_keys[key]
                start_time = self._start_times[key] = time.monotonic()
            try:
                self._record_revalidation(key, self._look_up(*key), start_time)
            except NotFound:
                self.record_lookup(key, "", start_time)
            except STORE_ERRORS:
                self._failure_time = time.monotonic()
            except Exception:  # the entry stays stale, so the caller repeats the lookup and gets the error
                continue
            finally:
                with self._condition:
                    del self._start_times[key]
                    self._condition.notify_all()
