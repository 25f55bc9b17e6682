"""Searches and sweeps on a real cluster."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from testkit import samples
from testkit.dask_cluster import get_cluster_steps, wait_for_threads
from testkit.servers import ServerProcess, wait_until
from tests.distributed.helpers import FIT_DATA, SEARCH_DATA, run_search

SUBCLU = covey.Subclu(eps=0.02, min_points=20)


def get_worker_activity(dask):
    """Return, per worker, whether it ran several batches and how many tables it received since last time."""
    return [
        (batches > 1, tables)
        for batches, tables in dask.count_new_keys("run_batch-", "WorkerValue-").tolist()
    ]


def get_busy_flags(dask):
    return dask.client.run(lambda dask_worker: bool(dask_worker.active_threads)).values()


def assert_cluster_idle(dask):
    """Assert that all workers become idle, and that the scheduler has no tasks."""

    def count_tasks():
        return dask.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    wait_until(lambda: not any(get_busy_flags(dask)) and not count_tasks(), seconds=5)


@pytest.mark.parametrize("method", [SUBCLU, covey.DynamicEps(min_points=20), covey.Auto()], ids=repr)
def test_search_matches_local_result_and_sends_the_table_once_per_worker(
    method, remote, local, dask_server, dask
):
    get_worker_activity(dask)
    initial_count = len(get_cluster_steps(dask_server))
    assert run_search(remote, method, max_dimensions=4) == run_search(local, method, max_dimensions=4)
    assert len(get_cluster_steps(dask_server)) - initial_count > 2
    assert get_worker_activity(dask) == [(True, 1)] * 2
    assert_cluster_idle(dask)


def test_sweep_matches_local_result(remote, local, dask):
    configurations = [*map(covey.KMeans, range(2, 22)), covey.GaussianMixture(3), covey.KMeans(3000)]
    get_worker_activity(dask)
    result, expected = (client.sweep(FIT_DATA[:2000], configurations) for client in (remote, local))
    assert result.trials == expected.trials
    assert result.trials[-1].skipped and not result.trials[-2].skipped
    assert get_worker_activity(dask) == [(True, 1)] * 2


def test_concurrent_calls_share_the_cluster(remote, local):
    methods = [SUBCLU, covey.Subclu(eps=0.03, min_points=40)]
    with ThreadPoolExecutor() as pool:
        result = list(pool.map(lambda method: run_search(remote, method), methods))
    assert result == [run_search(local, method) for method in methods]


def test_small_work_runs_on_the_server_and_large_work_on_the_workers(tmp_path, dask, local):
    table = np.random.default_rng(0).normal(size=(20_000, 12))
    large = {"method": covey.Subclu(eps=0.5, min_points=50), "table": table, "max_dimensions": 3}
    flags = ["--scheduler", dask.address, "--log-level", "debug"]
    with (
        ServerProcess(tmp_path, *flags, env={"COVEY_THREADS": "1"}) as server,
        server.create_client() as client,
    ):
        wait_for_threads(server, 2)
        assert run_search(client, SUBCLU, samples.make_planted_pair()) == run_search(
            local, SUBCLU, samples.make_planted_pair()
        )
        assert client.select_k(samples.make_three_blobs()[0], covey.KMeans(), range(2, 6)).best_k == 3
        assert not get_cluster_steps(server)
        assert run_search(client, **large) == run_search(local, **large)
        assert get_cluster_steps(server)


def test_cancelling_a_job_stops_its_running_tasks(remote, dask):
    slow = covey.GaussianMixture(30, max_iterations=10_000, tolerance=0)
    job = remote.start_sweep(np.random.default_rng(0).normal(size=(20_000, 40)), [slow] * 4)
    wait_until(lambda: all(get_busy_flags(dask)))
    remote.cancel_job(job)
    assert remote.watch_job(job).state == "cancelled"
    assert_cluster_idle(dask)


def test_client_receives_progress_and_its_cancellation_frees_the_workers(remote, dask, dask_server):
    initial_count = len(get_cluster_steps(dask_server))

    def interrupt_search(progress):
        if progress.stage == "searching" and progress.level > 1 and progress.done > 40 and progress.pending:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        remote.search_subspaces(**samples.make_long_search(), progress=interrupt_search)
    assert len(get_cluster_steps(dask_server)) > initial_count
    assert_cluster_idle(dask)


def test_deadline_frees_the_workers_and_is_counted_in_metrics(remote, dask, dask_server):
    labels = {"method": "SearchSubspaces", "status": "DEADLINE_EXCEEDED"}
    initial_count = dask_server.get_metric("covey_server_latency_seconds_count", **labels)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(remote.search_subspaces, **samples.make_long_search(), timeout=2)
        wait_until(lambda: all(get_busy_flags(dask)))
        assert dask_server.get_metric("covey_work_running") == 1
        with pytest.raises(covey.DeadlineExceeded):
            future.result()
    assert_cluster_idle(dask)
    wait_until(
        lambda: dask_server.get_metric("covey_server_latency_seconds_count", **labels) == initial_count + 1
    )
    assert dask_server.get_metric("covey_work_running") == 0


def test_detached_search_runs_on_the_workers(remote, local, dask_server, dask):
    initial_count, compute_count = (
        len(get_cluster_steps(dask_server)),
        dask_server.get_metric("covey_compute_seconds_count"),
    )
    job = remote.start_search(SEARCH_DATA, SUBCLU, redundant=True)
    assert samples.list_clusters(remote.job_result(job)) == run_search(local, SUBCLU)
    assert len(get_cluster_steps(dask_server)) > initial_count
    wait_until(lambda: dask_server.get_metric("covey_compute_seconds_count") == compute_count + 1)
    assert_cluster_idle(dask)
