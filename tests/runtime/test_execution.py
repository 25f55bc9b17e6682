"""Task ordering, cancellation and deadlines of `ExecutionContext`."""

import numpy as np
import pytest

import covey
from covey_service.runtime.execution import ExecutionContext


@pytest.mark.parametrize("thread_count", [1, 2, 8])
def test_nested_map_tasks_preserves_task_order(thread_count):
    execution = ExecutionContext(thread_count=thread_count)
    products = execution.map_tasks(
        lambda row: execution.map_tasks(lambda column: row * column, range(20)), range(20)
    )
    np.testing.assert_array_equal(products, np.outer(range(20), range(20)))


@pytest.mark.parametrize(("item_count", "expected"), [(0, []), (3, [(0, 3)]), (9, [(0, 4), (4, 8), (8, 9)])])
def test_map_blocks_partitions_the_index_range(execution, item_count, expected):
    assert execution.map_blocks(lambda start, stop: (start, stop), item_count, 4) == expected


def test_cancellation_skips_pending_tasks(execution):
    started_tasks = []

    def cancel_execution(index):
        started_tasks.append(index)
        execution.cancel()

    with pytest.raises(covey.Cancelled):
        execution.map_tasks(cancel_execution, range(1000))
    assert len(started_tasks) <= execution.thread_count


def test_expired_deadline_names_the_timeout_parameter():
    with pytest.raises(covey.DeadlineExceeded) as raised:
        ExecutionContext(deadline=0.0).raise_if_stopped()
    assert raised.value.parameter == "timeout"
