"""The execution context of a server: while namespaces compete, heavy work leaves a core to short calls."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from covey_service.runtime.execution import ExecutionContext, Result, Task
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.call_gate import CallGate


class CorePermits:
    """A FIFO semaphore, of which a thread holds one permit or none.

    With `threading.Semaphore`, a thread that releases and acquires again would starve the others.
    """

    def __init__(self, permit_count: int) -> None:
        self._free_count = permit_count
        self._holders: set[int] = set()  # thread ids
        self._waiters: deque[threading.Lock] = deque()
        self._lock = threading.Lock()

    def acquire_permit(self) -> None:
        with self._lock:
            self._holders.add(threading.get_ident())
            if self._free_count:
                self._free_count -= 1
                return
            self._waiters.append(waiter := threading.Lock())
            waiter.acquire()
        waiter.acquire()

    def release_permit(self) -> bool:
        """Return whether the calling thread held a permit."""
        with self._lock:
            if threading.get_ident() not in self._holders:
                return False
            self._holders.remove(threading.get_ident())
            if self._waiters:
                self._waiters.popleft().release()
            else:
                self._free_count += 1
            return True


class SharedExecution(ExecutionContext):
    """Runs each task of a request that holds a slot under a permit, while another namespace is calling.

    With every core busy, each thread that a short call passes through can wait for a scheduler tick.
    """

    def __init__(self, admission: AdmissionController, gate: CallGate, permits: CorePermits) -> None:
        super().__init__()
        self._admission, self._gate, self._permits = admission, gate, permits

    def map_tasks(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        permits, namespace = self._permits, self._admission.find_namespace(self)
        if namespace is None:
            return super().map_tasks(function, tasks)

        def run_task(task: Task) -> Result:
            if not self._gate.has_other_caller(namespace):
                return function(task)
            permits.acquire_permit()
            try:
                return function(task)
            finally:
                permits.release_permit()

        held_permit = permits.release_permit()  # an enclosing task's, which its nested tasks need
        try:
            return super().map_tasks(run_task, tasks)
        finally:
            if held_permit:
                permits.acquire_permit()
