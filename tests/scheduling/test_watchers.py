"""Watchers of one job share their reads of the store."""

import threading
from types import SimpleNamespace

from covey_service.operations import jobs
from covey_service.runtime.execution import ExecutionContext


def test_watchers_share_reads_only_within_a_namespace(monkeypatch):
    """Each watcher's status callback starts the next watcher, so that all poll at the same instant."""
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=lambda _: None))
    monkeypatch.setattr(jobs, "_MAX_POLL_SECONDS", 60)
    pending_namespaces, read_namespaces = ["a", "a", "a", "b"], []

    def get_status(namespace, job_id):
        read_namespaces.append(namespace)
        return SimpleNamespace(is_unfinished=len(read_namespaces) <= 4)

    store = SimpleNamespace(get_status=get_status)
    operations = jobs.JobOperations(store, None, None, None, threading.Event())

    def start_next_watcher(_=None):
        if pending_namespaces:
            context = SimpleNamespace(namespace=pending_namespaces.pop(0), execution=ExecutionContext())
            operations.watch_job(context, "job", start_next_watcher)

    start_next_watcher()
    assert read_namespaces == ["a", "a", "a", "b", "b", "a"]  # four initial reads, then one per namespace
