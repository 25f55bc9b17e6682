"""Killing a worker does not change the result. Its nanny process starts a replacement."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from testkit.dask_cluster import get_cluster_steps
from testkit.planted import make_planted_clusters
from testkit.servers import wait_until
from tests.distributed.helpers import FIT_DATA, assert_same_fit, read_labels, run_search, write_dataset


@pytest.fixture
def run_with_worker_loss(dask, dask_server, remote):
    """Yield a function that makes a call, and kills workers after the call's second step."""

    def run_call(call, kill_count=1):
        worker_pids = list(dask.client.run(os.getpid).values())[:kill_count]
        initial_step_count = len(get_cluster_steps(dask_server))
        with ThreadPoolExecutor() as pool:
            future = pool.submit(call)
            wait_until(
                lambda: len(get_cluster_steps(dask_server)) >= initial_step_count + 2 or future.done(),
                seconds=120,
            )
            for pid in worker_pids:
                os.kill(pid, signal.SIGKILL)
            step_count_at_kill = len(get_cluster_steps(dask_server))
        assert len(get_cluster_steps(dask_server)) > step_count_at_kill + 1, (
            future.exception() or "the call ended too soon"
        )
        return future.result()

    yield run_call
    dask.client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize("kill_count", [1, 2])
def test_search_survives_worker_loss(kill_count, run_with_worker_loss, remote, local):
    table = make_planted_clusters(
        0, columns=11, clusters=1, dimensions=(11, 11), sizes=(0.2, 0.2), spreads=(0.002, 0.002)
    )[0]
    method = covey.Subclu(eps=0.02, min_points=20)
    assert run_with_worker_loss(lambda: run_search(remote, method, table), kill_count) == run_search(
        local, method, table
    )


@pytest.mark.parametrize(
    "algorithm",
    [covey.KMeans(12, init=FIT_DATA[:12]), covey.GaussianMixture(4, max_iterations=20, tolerance=0)],
)
def test_fit_survives_worker_loss(algorithm, run_with_worker_loss, remote, local, directory):
    data = write_dataset(directory)
    assert_same_fit(run_with_worker_loss(lambda: remote.fit(data, algorithm)), local.fit(FIT_DATA, algorithm))


def test_predict_survives_worker_loss(run_with_worker_loss, remote, directory):
    data, model = write_dataset(directory / "in", file_count=250), remote.fit(FIT_DATA, covey.KMeans(4))
    run_with_worker_loss(lambda: remote.predict(model, data, output_path=f"{directory}/out"))
    assert np.array_equal(read_labels(directory / "out"), model.labels)
    assert len(list((directory / "out").iterdir())) == 250
