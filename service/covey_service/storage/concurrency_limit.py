"""Bounds the number of threads that a store can block when it does not respond."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from covey.errors import Unavailable

_STALL_SECONDS = 1.0


class ConcurrencyLimit:
    """Admits `limit` operations at a time. Others wait while operations succeed, and fail otherwise."""

    def __init__(self, limit: int) -> None:
        self._limit, self._active_count = limit, 0
        self._stall_deadline: float | None = None  # set by the first waiter after the last success
        self._condition = threading.Condition()

    @contextmanager
    def admit_operation(self) -> Iterator[None]:
        with self._condition:
            while self._active_count >= self._limit:
                if self._stall_deadline is None:
                    self._stall_deadline = time.monotonic() + _STALL_SECONDS
                remaining_seconds = self._stall_deadline - time.monotonic()
                if remaining_seconds <= 0:
                    raise Unavailable(
                        f"the store (--store) is not responding: {self._limit} operations are waiting for it"
                    )
                self._condition.wait(remaining_seconds)
            self._active_count += 1
        has_succeeded = False
        try:
            yield
            has_succeeded = True
        finally:
            with self._condition:
                self._active_count -= 1
                if has_succeeded or not self._active_count:
                    self._stall_deadline = None
                self._condition.notify()
