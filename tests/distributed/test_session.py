"""The retry policy of a step, with failures injected before any task is submitted."""

import pytest
from distributed import KilledWorker

import covey
from covey_service.distributed.session import ClusterStatus, Session
from covey_service.runtime.execution import ExecutionContext


@pytest.mark.parametrize(
    ("error", "cancels_call", "expected_type", "expected_attempts"),
    [
        (ConnectionError(), False, covey.Unavailable, 4),
        (covey.Cancelled(), False, covey.Unavailable, 4),
        (covey.Cancelled(), True, covey.Cancelled, 1),
        (KilledWorker("task", None, 3), False, covey.Unavailable, 1),
        (covey.InvalidArgument(), False, covey.InvalidArgument, 1),
    ],
    ids=["lost connection", "cancelled task", "cancelled call", "killed worker", "invalid argument"],
)
def test_only_lost_work_is_retried(error, cancels_call, expected_type, expected_attempts):
    execution, attempts = ExecutionContext(), []
    session = Session(lambda: ClusterStatus(None, thread_count=1, memory_bytes=0), execution)

    def create_inputs(status):
        attempts.append(status)
        if cancels_call:
            execution.cancel()
        raise error

    with pytest.raises(expected_type):
        session.run_step(print, [[0]], None, create_inputs)
    assert len(attempts) == expected_attempts
