"""A client in a child of `fork`, as under multiprocessing and gunicorn."""

import multiprocessing
import threading

import numpy as np
import pytest

import covey
from covey_service.runtime.execution import ExecutionContext
from covey_service.storage.object_store import ObjectStore
from testkit.samples import make_three_blobs
from tests.s3 import MockS3

pytestmark = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")

DATA = make_three_blobs()[0]
TIMEOUT_SECONDS = 60


def run_in_child(function):
    """Return the result of `function` in a forked child, or its `CoveyError`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(function())
        except covey.CoveyError as error:
            sender.send(error)

    child = context.Process(target=send_result)
    child.start()
    sender.close()
    try:
        assert receiver.poll(TIMEOUT_SECONDS), "the child did not finish"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_inherited_client_keeps_its_models_datasets_and_jobs(client):
    named, unnamed = (client.fit(DATA, covey.KMeans(3), name=name) for name in ("before-fork", None))
    dataset = client.upload(DATA)
    job = client.watch_job(client.start_fit(dataset, covey.KMeans(3)))

    def collect_labels():
        return [
            client.predict("before-fork", DATA).labels,
            unnamed.predict(DATA).labels,
            client.job_result(job).labels,
            client.job_result(client.start_fit(dataset, covey.KMeans(3))).labels,
            client.fit(dataset, covey.KMeans(3), name="after-fork").labels,
        ]

    np.testing.assert_array_equal(run_in_child(collect_labels), [named.labels] * 5)
    np.testing.assert_array_equal(client.predict("after-fork", DATA).labels, named.labels)


def test_new_local_client_uses_the_store_that_the_parent_used(local):
    model = local.fit(DATA, covey.KMeans(3), name="shared")
    labels = run_in_child(lambda: covey.Client.local().predict("shared", DATA).labels)
    np.testing.assert_array_equal(labels, model.labels)


def test_child_has_its_own_compute_threads():
    def run_two_tasks_at_once():
        barrier = threading.Barrier(2, timeout=10)
        return sorted(ExecutionContext(thread_count=2).map_tasks(lambda _: barrier.wait(), range(2)))

    assert run_two_tasks_at_once() == run_in_child(run_two_tasks_at_once) == [0, 1]


def test_s3_store_raises_an_error_that_names_fork(monkeypatch):
    with MockS3() as s3:
        for name, value in s3.create_env().items():
            monkeypatch.setenv(name, value)
        objects = ObjectStore(s3.url)
        objects.create_object("a/b", b"")
        error = run_in_child(lambda: objects.get_size("a/b"))
    assert isinstance(error, covey.FailedPrecondition)
    assert "fork" in str(error)
