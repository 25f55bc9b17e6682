"""A thread-safe LRU cache, bounded by the total size of its values."""

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


def get_default_capacity(memory: int) -> int:
    """Return the cache capacity in bytes for a process that may use `memory` bytes."""
    return min(memory // 16, 1 << 30)


class Cache(Generic[Value]):
    """`cachetools.LRUCache` with a lock and with hit and miss counters. Sizes are in bytes."""

    def __init__(self, capacity: int) -> None:
        self.hit_count = self.miss_count = 0
        self._entries: LRUCache[Hashable, tuple[Value, int]] = LRUCache(capacity, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    @property
    def capacity(self) -> int:
        return int(self._entries.maxsize)

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Value | None:
        """Return the value of `key` and mark it as the most recently used, or return None."""
        with self._lock:
            try:
                value, _ = self._entries[key]
            except KeyError:
                self.miss_count += 1
                return None
            self.hit_count += 1
            return value

    def put(self, key: Hashable, value: Value, size: int) -> None:
        """Insert `value`, unless `key` is already cached or `size` exceeds the capacity."""
        with self._lock:
            if size <= self.capacity and key not in self._entries:
                self._entries[key] = value, size

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
