"""Job failover between replicas that share a bucket, under SIGKILL, SIGSTOP and SIGTERM."""

import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest

import covey
from testkit.samples import make_long_search, make_three_blobs
from testkit.servers import ServerProcess, wait_until
from tests.s3 import MockS3

DATA = make_three_blobs()[0]
LEASE_SECONDS = 2
LONG_LEASE_FLAGS = ("--lease-seconds", 600)  # such a replica claims only new or released jobs


def make_deep_search(row_count, column_count):
    """Return the arguments of a search with one lattice level per column."""
    values = np.random.default_rng(0).random((row_count, column_count))
    values[: row_count // 2] *= 0.01
    return {"data": values, "method": covey.Subclu(0.012, row_count // 10), "redundant": True}


def summarize_result(result):
    clusters = [
        (cluster.columns, cluster.rows.tolist(), cluster.strength, cluster.ranges)
        for cluster in result.clusters
    ]
    return clusters, result.subspaces, result.complete, dict(result.scores)


@pytest.fixture(scope="module")
def s3():
    with MockS3() as server:
        yield server


@pytest.fixture(scope="module")
def replicas(s3, tmp_path_factory):
    directory = tmp_path_factory.mktemp("replicas")
    with (
        ServerProcess(
            directory, "--lease-seconds", LEASE_SECONDS, store=s3.url, env=s3.create_env("a"), wait=False
        ) as server_a,
        ServerProcess(directory, *LONG_LEASE_FLAGS, store=s3.url, env=s3.create_env("b")) as server_b,
    ):
        server_a.wait_for_event("ready")
        yield server_a, server_b


@pytest.fixture
def client_a(replicas, s3):
    with replicas[0].create_client(timeout=120) as client:
        yield client
        for job in client.list_jobs():
            client.delete_job(job)
    wait_until(lambda: is_idle(replicas) and not s3.list_keys("j-"))


@pytest.fixture
def client_b(replicas):
    with replicas[1].create_client(timeout=120) as client:
        yield client


def is_idle(replicas):
    return not any(replica.get_metric("covey_jobs_running") for replica in replicas)


def restrict_owners(s3, *access_keys):
    """Allow only the replica with `access_keys[n - 1]` to acquire lease n."""

    def reject_lease(request):
        attempt = request.path.partition("/lease-")[2]
        if (
            request.method == "PUT"
            and attempt
            and access_keys[int(attempt) - 1 :][:1] != (request.access_key,)
        ):
            return "412 Precondition Failed"

    return s3.intercept_requests(reject_lease)


@contextmanager
def pause_server(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def list_job_files(s3, job):
    return {key.rpartition("/")[2] for key in s3.list_keys(job.id)}


def test_any_replica_returns_the_direct_result_and_the_request_is_deleted(s3, client_a, client_b):
    fit = client_a.start_fit(client_a.upload(DATA), covey.KMeans(3), name="detached")
    sweep = client_a.start_select_k(DATA, covey.KMeans(), range(2, 5))
    search = client_a.start_search(**make_deep_search(200, 3))
    model = client_b.job_result(fit.id)
    np.testing.assert_array_equal(model.labels, client_b.fit(DATA, covey.KMeans(3)).labels)
    assert client_a.predict("detached", DATA).model_id == model.id
    assert client_b.job_result(sweep).best_k == 3
    assert summarize_result(client_b.job_result(search)) == summarize_result(
        client_b.search_subspaces(**make_deep_search(200, 3))
    )
    listed = {job.id: (job.kind, job.state) for job in client_b.list_jobs(page_size=2)}
    assert listed == {job.id: (job.kind, "succeeded") for job in (fit, sweep, search)}
    for job in (fit, sweep, search):
        wait_until(lambda job=job: list_job_files(s3, job) == {job.id, "result", "outcome"})
        assert client_b.cancel_job(job).state == "succeeded"


def test_job_fails_with_the_error_of_the_direct_call(s3, client_a, client_b):
    with pytest.raises(covey.InvalidArgument, match="k"):
        client_a.start_fit(DATA, covey.KMeans(0))
    assert client_a.list_jobs() == []
    job = client_a.start_fit(np.ones((5, 2)), covey.KMeans(3))
    with pytest.raises(covey.InvalidArgument, match="distinct"):
        client_b.job_result(job)
    assert client_b.get_job(job).state == "failed"
    wait_until(lambda: list_job_files(s3, job) == {job.id, "outcome"})


@pytest.mark.parametrize("end_method", ["cancel_job", "delete_job"])
def test_another_replica_can_watch_and_end_a_job(s3, replicas, client_a, client_b, end_method):
    with restrict_owners(s3, "b"):
        job, progress_reports = client_b.start_search(**make_long_search()), []
        wait_until(lambda: client_a.get_job(job).progress.stage == "searching")
        with pytest.raises(covey.DeadlineExceeded):
            client_a.watch_job(job.id, progress=progress_reports.append, timeout=0.5)
        assert progress_reports[0].level >= 1
        assert client_a.get_job(job).state == "running"
        getattr(client_a, end_method)(job)
        wait_until(lambda: is_idle(replicas), 10)
    with pytest.raises(covey.Cancelled if end_method == "cancel_job" else covey.NotFound):
        client_b.job_result(job)
    assert list_job_files(s3, job) == ({job.id, "outcome"} if end_method == "cancel_job" else set())


def test_start_job_is_idempotent(s3, replicas, client_a, client_b):
    def start_job(client):
        return client.start_fit(DATA, covey.KMeans(3), request_id="once")

    with (
        s3.intercept_requests(
            lambda request: request.method == "PUT" and "/jobs/" in request.path and "503 Busy"
        ),
        replicas[0].create_client(retries=0) as client_without_retries,
        pytest.raises(covey.Unavailable),
    ):
        start_job(client_without_retries)
    job = client_b.watch_job(start_job(client_b))
    assert (job.state, start_job(client_a), client_a.list_jobs()) == ("succeeded", job, [job])
    wait_until(lambda: list_job_files(s3, job) == {job.id, "result", "outcome"})


def test_killed_search_resumes_from_checkpoints_on_another_replica(s3, client_a, tmp_path):
    search, requests = make_deep_search(400, 6), []
    with restrict_owners(s3, "stopped_server", "a"), s3.intercept_requests(requests.append):
        with (
            s3.block_requests("stopped_server", "PUT", "level-000003") as checkpointing,
            ServerProcess(
                tmp_path, *LONG_LEASE_FLAGS, store=s3.url, env=s3.create_env("stopped_server"), wait=False
            ) as stopped_server,
        ):
            job = stopped_server.create_client().start_search(**search)
            assert checkpointing.wait(120)
            time.sleep(LEASE_SECONDS + 1.5)
            assert not [
                request for request in requests if request.method == "PUT" and "lease-000002" in request.path
            ]
        result = client_a.job_result(job)
    assert summarize_result(result) == summarize_result(client_a.search_subspaces(**search))
    assert client_a.get_job(job).attempts == 2
    saved_levels = [
        request.path[-1] for request in requests if request[:2] == ("a", "PUT") and "/level-" in request.path
    ]
    assert saved_levels in (["3", "4", "5"], ["4", "5"])


def test_sigterm_releases_the_lease_before_it_expires(s3, client_a, client_b, tmp_path):
    with (
        restrict_owners(s3, "stopped_server", "b"),
        ServerProcess(
            tmp_path, *LONG_LEASE_FLAGS, store=s3.url, env=s3.create_env("stopped_server"), wait=False
        ) as stopped_server,
    ):
        job = stopped_server.create_client().start_search(**make_long_search())
        wait_until(lambda: client_b.get_job(job).progress.stage == "searching", 120)
        stopped_server.process.terminate()
        assert stopped_server.process.wait(30) == 0
        wait_until(lambda: (status := client_b.get_job(job)).attempts == 2 and status.state == "running", 10)


@pytest.mark.parametrize(("method", "key_substring"), [("GET", "/datasets/"), ("PUT", "/models/")])
def test_paused_owner_overwrites_nothing_and_undoes_no_swap(
    s3, replicas, client_a, client_b, method, key_substring
):
    """The owner is paused before its work, or while it stores its model. The model is then deleted."""
    name = f"paused at {method}"
    with restrict_owners(s3, "b", "a"), s3.block_requests("b", method, key_substring) as blocked:
        job = client_a.start_fit(client_a.upload(DATA), covey.KMeans(3), name=name)
        assert blocked.wait(30)
        with pause_server(replicas[1]):
            model, ended_job = client_a.job_result(job), client_a.get_job(job)
            later = client_a.fit(DATA, covey.KMeans(2), name=name)
            client_a.delete_model(model)
    wait_until(lambda: is_idle(replicas))
    assert (ended_job.attempts, client_b.get_job(job), client_b.job_result(job).info) == (
        2,
        ended_job,
        model.info,
    )
    assert client_b.get_model(name).id == later.id
    assert list_job_files(s3, job) == {job.id, "result", "outcome"}


def test_job_cancelled_just_before_completion_stores_no_model(s3, replicas, client_a, client_b):
    dataset = client_a.upload(DATA)
    with restrict_owners(s3, "b"), s3.block_requests("b", "GET", dataset.id) as read_started:
        job = client_a.start_fit(dataset, covey.KMeans(3), name="cancelled")
        assert read_started.wait(30)
        client_a.cancel_job(job)
    wait_until(lambda: is_idle(replicas))
    assert client_a.get_job(job).state == "cancelled"
    with pytest.raises(covey.NotFound):
        client_a.get_model("cancelled")


def test_search_succeeds_if_checkpoint_writes_fail(s3, client_a):
    with s3.intercept_requests(
        lambda request: request.method == "PUT" and "/level-" in request.path and "507 Insufficient Storage"
    ):
        result = client_a.job_result(client_a.start_search(**make_deep_search(200, 3)))
    assert summarize_result(result) == summarize_result(client_a.search_subspaces(**make_deep_search(200, 3)))


def test_owner_keeps_its_job_through_a_store_outage_longer_than_the_lease(s3, client_a, client_b):
    with restrict_owners(s3, "b", "a"):
        job = client_b.start_search(**make_long_search())
        wait_until(lambda: client_a.get_job(job).progress.stage == "searching")
        with s3.simulate_outage():
            time.sleep(LEASE_SECONDS + 1)
        earlier_progress = client_a.get_job(job).progress
        time.sleep(1.2)  # a scan by the other replica
        status = wait_until(lambda: (status := client_a.get_job(job)).progress != earlier_progress and status)
    assert (status.state, status.attempts) == ("running", 1)


def test_killed_search_resumes_after_restart_with_a_directory_store(tmp_path, local):
    search = make_deep_search(2000, 11)
    with ServerProcess(tmp_path, wait=False) as stopped_server:
        job = stopped_server.create_client().start_search(**search)
        directory = stopped_server.store / "spaces/default/runs" / job.id
        wait_until((directory / "level-000002").exists, 120)
    assert not (directory / "outcome").exists()
    (directory / "level-000001").write_bytes(b"damaged")
    with (
        ServerProcess(tmp_path, "--lease-seconds", 1, wait=False) as restarted,
        restarted.create_client() as client,
    ):
        expected = summarize_result(local.search_subspaces(**search))
        assert summarize_result(client.job_result(job, timeout=120)) == expected
        assert client.get_job(job).attempts == 2
