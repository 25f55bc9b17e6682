"""Admission control: the slots and queue of heavy work, and the memory of all work, by namespace."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from covey.errors import Reason, ResourceExhausted
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.fair_share import SharedResource
from covey_service.scheduling.polling import draw_poll_interval

_REVOCATION_TIMEOUT_SECONDS = 2.0
_MAX_DEFAULT_BUDGET_BYTES = 2 << 30
_MEMORY_OVERDRAFT_DIVISOR = 16  # a server leaves a quarter of its limit unreserved


class ServerOverloaded(ResourceExhausted):
    """The work would be admitted on an idle server."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message, reason=Reason.SERVER_OVERLOADED)


@dataclass(eq=False, slots=True)
class Claim:
    """The memory that one request holds."""

    namespace: str
    reserved_bytes: int = 0
    is_revocable: bool = False  # true while the request uploads or is queued, when it has no work to lose
    is_revoked: bool = False

    def raise_if_revoked(self) -> None:
        if self.is_revoked:
            raise ServerOverloaded(
                "this namespace holds more than its share of the memory, which another needs: try again later"
            )


def _format_megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


class AdmissionController:
    """Runs `slot_count` heavy requests at a time and queues `queue_length` more, in `memory_limit` bytes.

    Each is a `SharedResource`. Every `size` is in bytes.
    """

    def __init__(self, slot_count: int, queue_length: int, memory_limit: int) -> None:
        self.slot_count, self.queue_length, self.memory_limit = slot_count, queue_length, memory_limit
        # The minimum reservation of a heavy request. A search's results, of unknown size, must fit in it.
        self.default_budget = min(memory_limit // (2 * slot_count), _MAX_DEFAULT_BUDGET_BYTES)
        self.slots = SharedResource(slot_count, overdraft=slot_count)
        self.memory = SharedResource(memory_limit, overdraft=memory_limit // _MEMORY_OVERDRAFT_DIVISOR)
        capacity = slot_count + queue_length
        self._requests = SharedResource(capacity, overdraft=capacity)  # running or queued
        self._queues: dict[str, deque[Claim]] = {}  # by namespace, the least recently served first
        self._claims: dict[Claim, None] = {}  # those that hold memory, the oldest first
        self._running: dict[Claim, ExecutionContext] = {}  # those that hold a slot
        self._lock = threading.RLock()
        self._memory_released = threading.Condition(self._lock)
        self._queue_conditions: dict[Claim, threading.Condition] = {}

    def count_queued(self) -> dict[str, int]:
        """Return the number of queued requests of each namespace that has any."""
        with self._lock:
            return {namespace: len(queue) for namespace, queue in self._queues.items()}

    def find_namespace(self, execution: ExecutionContext) -> str | None:
        """Return the namespace for which `execution` holds a slot, if it holds one."""
        running = self._running.copy().items()
        return next((claim.namespace for claim, holder in running if holder is execution), None)

    def check_queue(self, namespace: str) -> None:
        """Raise `ServerOverloaded` if `namespace` can neither run nor queue another request now."""
        with self._lock:
            if not self._requests.can_acquire(namespace):
                raise ServerOverloaded(
                    f"the queue of {self.queue_length} calls is full: try again later, or start a job"
                )

    def check_memory(self, size: int, advice: str) -> None:
        """Reject a `size` that exceeds the limit even on an idle server. `advice` states the remedy."""
        if size > self.memory_limit:
            raise ResourceExhausted(
                f"this call needs about {_format_megabytes(size)} of memory, "
                f"and the limit is {_format_megabytes(self.memory_limit)}: "
                f"{advice or 'send fewer rows or columns, or give the server more memory'}",
                reason=Reason.MEMORY_LIMIT,
            )

    def reserve_memory(self, claim: Claim, size: int) -> None:
        """Add `size` bytes to `claim`, or raise `ServerOverloaded`. It waits only for revoked memory."""
        deadline = time.monotonic() + _REVOCATION_TIMEOUT_SECONDS
        with self._lock:
            while not self.memory.can_acquire(claim.namespace, size):
                if time.monotonic() > deadline or not self._revoke_memory(claim.namespace, size):
                    raise self._create_memory_error(size)
                self._memory_released.wait(draw_poll_interval())
            self._add_memory(claim, size)

    def acquire_slot(self, claim: Claim, size: int, execution: ExecutionContext) -> None:
        """Block until a slot and `size` bytes are available, and reserve both.

        The namespace with the fewest running requests goes first. Within one, the order is FIFO.
        """
        namespace = claim.namespace
        with self._lock:
            self.check_queue(namespace)
            self._requests.add_usage(namespace, 1)
            queue = self._queues.setdefault(namespace, deque())
            queue.append(claim)
            self._queue_conditions[claim] = threading.Condition(self._lock)
            claim.is_revocable = True
            try:
                while not self._can_start(claim, size):
                    execution.report_progress("queued", pending=queue.index(claim))
                    self._queue_conditions[claim].wait(draw_poll_interval())
                self.slots.add_usage(namespace, 1)
                self._running[claim] = execution
                self._add_memory(claim, size)
                self._queues[namespace] = self._queues.pop(namespace)
            except BaseException:
                self._requests.add_usage(namespace, -1)
                raise
            finally:
                claim.is_revocable = False
                queue.remove(claim)
                del self._queue_conditions[claim]
                if not queue:
                    del self._queues[namespace]
                self._wake_queue_heads()

    def release_slot(self, claim: Claim) -> None:
        with self._lock:
            del self._running[claim]
            self.slots.add_usage(claim.namespace, -1)
            self._requests.add_usage(claim.namespace, -1)
            self._wake_queue_heads()

    def release_memory(self, claim: Claim) -> None:
        with self._lock:
            self.memory.add_usage(claim.namespace, -claim.reserved_bytes)
            claim.reserved_bytes = 0
            self._claims.pop(claim, None)
            self._memory_released.notify_all()
            self._wake_queue_heads()

    def _wake_queue_heads(self) -> None:
        for queue in self._queues.values():
            self._queue_conditions[queue[0]].notify()

    def _add_memory(self, claim: Claim, size: int) -> None:
        self.memory.add_usage(claim.namespace, size)
        claim.reserved_bytes += size
        self._claims[claim] = None

    def _can_start(self, claim: Claim, size: int) -> bool:
        """Whether the queued `claim` is next, and its slot and `size` bytes are available."""
        claim.raise_if_revoked()
        namespace = min(self._queues, key=self.slots.usage.__getitem__)
        if self._queues[namespace][0] is not claim or not self.slots.can_acquire(namespace):
            return False
        if self.memory.can_acquire(namespace, size):
            return True
        # Deadlock: nothing is running, and the requests queued behind this one hold the memory.
        if not self._revoke_memory(namespace, size) and not self.slots.total:
            raise self._create_memory_error(size)
        return False

    def _revoke_memory(self, namespace: str, size: int) -> bool:
        """Revoke the newest claims above their namespaces' shares, if `namespace` then gets `size` bytes.

        Return whether the bytes will be free when every revoked claim is released.
        """
        share, usage = self.memory.get_share(namespace), self.memory.usage.copy()
        if usage[namespace] + size > share:
            return False
        for claim in self._claims:
            if claim.is_revoked:
                usage[claim.namespace] -= claim.reserved_bytes
        selected_claims = []
        for claim in reversed(self._claims):
            is_short = usage.total() + size > self.memory_limit
            if is_short and claim.is_revocable and not claim.is_revoked and usage[claim.namespace] > share:
                usage[claim.namespace] -= claim.reserved_bytes
                selected_claims.append(claim)
        if usage.total() + size > self.memory_limit:
            return False
        for claim in selected_claims:
            claim.is_revoked = True
        return True

    def _create_memory_error(self, size: int) -> ServerOverloaded:
        available_bytes = max(self.memory_limit - self.memory.total, 0)
        return ServerOverloaded(
            f"this call needs about {_format_megabytes(size)} of memory, and other calls leave "
            f"{_format_megabytes(available_bytes)} available: try again later"
        )
