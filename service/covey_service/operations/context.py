"""The state of one request."""

import time
from dataclasses import dataclass

from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController, Claim
from covey_service.scheduling.job_repository import JobRepository

DEFAULT_NAMESPACE = "default"
_MIN_RESERVED_BYTES = 1 << 20  # a smaller allocation is not tracked


class Reservation:
    """The memory and the slot that one request holds. Leaving the `with` block releases them."""

    def __init__(self, admission: AdmissionController, namespace: str = DEFAULT_NAMESPACE) -> None:
        self._admission, self.claim = admission, Claim(namespace)
        self.queue_seconds = 0.0
        self.compute_seconds: float | None = None  # None unless the request has held a slot and released it
        self._slot_start_time: float | None = None

    def reserve_memory(self, byte_count: int) -> None:
        """Reserve memory until the request ends. Raises `ResourceExhausted` if other work holds it."""
        if byte_count > _MIN_RESERVED_BYTES:
            self._admission.check_memory(self.claim.reserved_bytes + byte_count, "")
            self._admission.reserve_memory(self.claim, byte_count)

    def acquire_slot(
        self, execution: ExecutionContext, overhead_bytes: int, engine_bytes: int, advice: str = ""
    ) -> None:
        """Wait for a slot and for memory, and set `execution.memory_limit` to at least `engine_bytes`.

        `overhead_bytes` is allocated outside the engine. `advice` ends the error if the total cannot fit.
        """
        admission, start_time = self._admission, time.perf_counter()
        admission.check_memory(self.claim.reserved_bytes + overhead_bytes + engine_bytes, advice)
        max_engine_bytes = admission.memory_limit - self.claim.reserved_bytes - overhead_bytes
        engine_bytes = min(max(engine_bytes, admission.default_budget), max_engine_bytes)
        try:
            admission.acquire_slot(self.claim, overhead_bytes + engine_bytes, execution)
        finally:
            self.queue_seconds = time.perf_counter() - start_time
        self._slot_start_time = time.perf_counter()
        execution.memory_limit = engine_bytes

    def release_slot(self) -> None:
        """Release the slot but not the memory, which the results occupy until they are sent."""
        if self._slot_start_time is not None:
            self.compute_seconds, self._slot_start_time = time.perf_counter() - self._slot_start_time, None
            self._admission.release_slot(self.claim)

    def release_all(self) -> None:
        self.release_slot()
        if self.claim.reserved_bytes:
            self._admission.release_memory(self.claim)

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self.release_all()


@dataclass(slots=True)
class RequestContext:
    """Who sent a request, and the resources that it holds."""

    namespace: str
    execution: ExecutionContext
    reservation: Reservation
    job: JobRepository | None = None  # the attempt that runs this request, if it is detached
    algorithm_label: str = ""  # for metrics; Predict sets it, because only the model determines it
