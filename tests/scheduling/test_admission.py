"""Admission control: order, fair shares, cancellation, and the errors for overload and memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import covey
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController, Claim, ServerOverloaded
from testkit.servers import wait_until


def has_overload_reason(error):
    return error.reason == covey.Reason.SERVER_OVERLOADED


def acquire_slot(admission, size, namespace="red"):
    claim = Claim(namespace)
    admission.acquire_slot(claim, size, ExecutionContext())
    return claim


def reserve_memory(admission, size, namespace="red", is_revocable=False):
    claim = Claim(namespace, is_revocable=is_revocable)
    admission.reserve_memory(claim, size)
    return claim


def release_claim(admission, claim):
    admission.release_slot(claim)
    admission.release_memory(claim)


def enqueue_request(pool, admission, size, namespace="red"):
    queued_count = admission.count_queued().get(namespace, 0)
    future = pool.submit(acquire_slot, admission, size, namespace)
    wait_until(lambda: admission.count_queued().get(namespace, 0) > queued_count)
    return future


def test_requests_wait_for_memory_in_fifo_order():
    admission = AdmissionController(slot_count=3, queue_length=5, memory_limit=100)
    first = acquire_slot(admission, 60)
    with ThreadPoolExecutor() as pool:
        large, small = (enqueue_request(pool, admission, size) for size in (90, 20))
        release_claim(admission, first)
        large.result(5)
        assert (admission.memory.total, small.done()) == (90, False)
        release_claim(admission, large.result())
    assert (admission.memory.total, admission.slots.total) == (20, 1)


def test_namespaces_alternate_in_the_queue():
    admission = AdmissionController(slot_count=1, queue_length=5, memory_limit=100)
    running = acquire_slot(admission, 1)
    with ThreadPoolExecutor(5) as pool:
        futures = [
            enqueue_request(pool, admission, 1, name) for name in ("red", "red", "red", "blue", "blue")
        ]
        for index in (0, 3, 1, 4, 2):
            release_claim(admission, running)
            running = futures[index].result(5)


def test_namespace_gets_its_share_of_slots_and_queue_that_another_has_filled():
    admission = AdmissionController(slot_count=2, queue_length=1, memory_limit=100)
    first, second = acquire_slot(admission, 1), acquire_slot(admission, 1)
    with ThreadPoolExecutor() as pool:
        queued = enqueue_request(pool, admission, 1)
        with pytest.raises(ServerOverloaded, match="queue"):
            acquire_slot(admission, 1)
        acquire_slot(admission, 1, "blue")
        release_claim(admission, first)
        assert (admission.slots.usage, queued.done()) == ({"red": 1, "blue": 1}, False)
        release_claim(admission, second)
        queued.result(5)


def test_newest_upload_above_the_share_is_revoked():
    admission = AdmissionController(slot_count=2, queue_length=1, memory_limit=100)
    older, newer = (reserve_memory(admission, 45, is_revocable=True) for _ in range(2))
    with pytest.raises(ServerOverloaded):  # more than blue's own share
        reserve_memory(admission, 51, "blue")
    assert not newer.is_revoked
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reserve_memory, admission, 50, "blue")
        wait_until(lambda: newer.is_revoked)
        admission.release_memory(newer)
        assert (waiting.result(5).reserved_bytes, older.is_revoked) == (50, False)


def test_queued_request_above_the_share_is_revoked():
    admission = AdmissionController(slot_count=1, queue_length=1, memory_limit=100)
    acquire_slot(admission, 10)
    claim = reserve_memory(admission, 80)
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(admission.acquire_slot, claim, 5, ExecutionContext())
        queued.add_done_callback(lambda _: admission.release_memory(claim))
        wait_until(admission.count_queued)
        reserve_memory(admission, 40, "blue")
        assert "share of the memory" in str(queued.exception(5))


def test_running_work_keeps_its_memory_and_others_get_a_small_overdraft():
    admission = AdmissionController(slot_count=1, queue_length=1, memory_limit=160)
    running = acquire_slot(admission, 160)
    reserve_memory(admission, 10, "blue")
    for namespace in ("red", "blue"):
        with pytest.raises(ServerOverloaded):
            reserve_memory(admission, 1, namespace)
    assert not running.is_revoked


def test_cancelled_request_leaves_the_queue():
    admission = AdmissionController(slot_count=1, queue_length=1, memory_limit=100)
    acquire_slot(admission, 1)
    for _ in range(2):
        with pytest.raises(covey.Cancelled):
            admission.acquire_slot(Claim("red"), 1, ExecutionContext(cancelled=True))
    assert not admission.count_queued()


def test_request_that_would_deadlock_on_memory_is_rejected():
    admission = AdmissionController(slot_count=2, queue_length=5, memory_limit=100)
    reserve_memory(admission, 70)
    with pytest.raises(ServerOverloaded, check=has_overload_reason):
        acquire_slot(admission, 40)
    with pytest.raises(ServerOverloaded, check=has_overload_reason):
        reserve_memory(admission, 40)


def test_full_queue_is_an_overload():
    admission = AdmissionController(slot_count=1, queue_length=0, memory_limit=100)
    acquire_slot(admission, 1)
    with pytest.raises(ServerOverloaded, match="queue", check=has_overload_reason):
        acquire_slot(admission, 1)


def test_size_above_the_memory_limit_is_not_an_overload():
    admission = AdmissionController(slot_count=1, queue_length=0, memory_limit=100)
    admission.check_memory(100, "")
    with pytest.raises(covey.ResourceExhausted, match="lower k") as raised:
        admission.check_memory(101, "lower k")
    assert raised.value.reason == covey.Reason.MEMORY_LIMIT
