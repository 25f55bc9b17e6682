"""Paces the start of calls, so that each namespace gets an equal part of the interpreter.

Short calls are bound by the GIL. Without the gate they are served in order of arrival, and a namespace with
64 calls in flight delays every other namespace's call by all 64.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from covey_service.scheduling.admission import ServerOverloaded
from covey_service.scheduling.fair_share import SharedResource

MAX_WAITING_CALLS = 256  # each holds a thread
_TURN_SECONDS = 0.002  # a call that blocks or computes holds up its namespace's next call for this long
_ACTIVITY_SECONDS = 60.0
_RECENT_SECONDS = 1.0
# A namespace with more calls waiting pauses before each, so that another's call finds the interpreter free.
_MAX_UNPACED_CALLS, _PAUSE_SECONDS = 8, 0.001
_MAX_LANES = 1024


@dataclass(slots=True)
class _Lane:
    """The calls of one namespace."""

    head_lock: threading.Lock = field(default_factory=threading.Lock)  # held by the next call to start
    current_turn: threading.Lock = field(default_factory=threading.Lock)  # released when that turn ends


class CallGate:
    def __init__(self) -> None:
        self._lanes: LRUCache[str, _Lane] = LRUCache(_MAX_LANES)
        self._waiting_calls = SharedResource(MAX_WAITING_CALLS, overdraft=MAX_WAITING_CALLS)
        self._last_namespace: str | None = None
        self._contention_end_time = -math.inf
        self._last_call_time = self._other_call_time = -math.inf  # of `_last_namespace`, and of any other
        self._lock = threading.Lock()

    def is_contended(self) -> bool:
        """Whether more than one namespace has called recently."""
        return time.monotonic() <= self._contention_end_time

    def has_other_caller(self, namespace: str) -> bool:
        """Whether a namespace other than `namespace` has started a call within the last second."""
        call_time = self._other_call_time if namespace == self._last_namespace else self._last_call_time
        return time.monotonic() - call_time < _RECENT_SECONDS

    def wait_for_turn(self, namespace: str) -> Callable[[], None] | None:
        """Block until the previous turn of `namespace` has ended, and return the function that ends this one.

        Return None at once if no other namespace has called recently.
        """
        if namespace != self._last_namespace:
            if self._last_namespace is not None:
                self._contention_end_time = time.monotonic() + _ACTIVITY_SECONDS
            self._last_namespace, self._other_call_time = namespace, self._last_call_time
        self._last_call_time = time.monotonic()
        if not self.is_contended():
            return None
        with self._lock:
            if not self._waiting_calls.can_acquire(namespace):
                raise ServerOverloaded(
                    f"{MAX_WAITING_CALLS} calls are waiting to start: send fewer calls at a time"
                )
            self._waiting_calls.add_usage(namespace, 1)
            lane = self._lanes.get(namespace) or self._lanes.setdefault(namespace, _Lane())
        turn = threading.Lock()
        turn.acquire()
        with lane.head_lock:
            lane.current_turn.acquire(timeout=_TURN_SECONDS)
            if self._waiting_calls.usage[namespace] > _MAX_UNPACED_CALLS and self.has_other_caller(namespace):
                time.sleep(_PAUSE_SECONDS)
            lane.current_turn = turn
        with self._lock:
            self._waiting_calls.add_usage(namespace, -1)
        return turn.release
