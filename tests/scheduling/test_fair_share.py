"""Fair shares of a counted resource, and the gate that paces calls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from covey_service.scheduling import call_gate
from covey_service.scheduling.admission import AdmissionController, Claim
from covey_service.scheduling.fair_share import SharedResource
from covey_service.scheduling.shared_execution import CorePermits, SharedExecution


def acquire_all(resource, namespace):
    while resource.can_acquire(namespace):
        resource.add_usage(namespace, 1)
    return resource.usage[namespace]


def test_later_namespaces_get_their_share_within_the_overdraft():
    resource = SharedResource(12, overdraft=12)
    assert [acquire_all(resource, name) for name in ("red", "blue", "green")] == [12, 6, 4]
    for index in range(20):
        acquire_all(resource, f"namespace-{index}")
    assert resource.total <= 24


def test_no_overdraft_while_every_namespace_is_within_its_share():
    resource = SharedResource(2, overdraft=2)
    for name in ("red", "blue"):
        resource.add_usage(name, 1)
    assert acquire_all(resource, "green") == 0
    resource.add_usage("blue", -1)
    assert (acquire_all(resource, "red"), dict(resource.usage)) == (2, {"red": 2})


def test_gate_serializes_a_namespace_only_beside_another(monkeypatch):
    monkeypatch.setattr(call_gate, "_TURN_SECONDS", 30)
    gate = call_gate.CallGate()
    assert [gate.wait_for_turn("red") for _ in range(3)] == [None] * 3
    gate.wait_for_turn("blue")()
    end_turn = gate.wait_for_turn("red")
    with ThreadPoolExecutor() as pool:
        next_turn = pool.submit(gate.wait_for_turn, "red")
        pool.submit(gate.wait_for_turn, "blue").result(5)
        assert wait([next_turn], 0.1).not_done
        end_turn()
        next_turn.result(5)


def test_turn_of_a_blocked_call_expires():
    gate = call_gate.CallGate()
    gate.wait_for_turn("blue")
    assert all(gate.wait_for_turn("red") for _ in range(3))


def test_tasks_of_slots_need_permits_only_while_namespaces_compete(monkeypatch):
    monkeypatch.setattr(call_gate, "_RECENT_SECONDS", 60)
    admission, gate, permits = AdmissionController(1, 0, 100), call_gate.CallGate(), CorePermits(1)
    heavy, light = (SharedExecution(admission, gate, permits) for _ in range(2))
    heavy.thread_count = light.thread_count = 2
    admission.acquire_slot(Claim("red"), 1, heavy)
    barrier, running = threading.Barrier(2, timeout=10), set()
    heavy.map_tasks(lambda _: barrier.wait(), range(2))
    for namespace in ("red", "blue"):
        gate.wait_for_turn(namespace)
    light.map_tasks(lambda _: barrier.wait(), range(2))

    def count_running(_):
        running.add(threading.get_ident())
        time.sleep(0.002)
        running_count = len(running)
        running.remove(threading.get_ident())
        return running_count

    with pytest.raises(ZeroDivisionError):  # a failed task returns its permit
        heavy.map_tasks(lambda _: heavy.map_tasks(lambda task: 1 / task, range(2)), range(2))
    assert heavy.map_tasks(lambda _: heavy.map_tasks(count_running, range(4)), range(3)) == [[1] * 4] * 3
