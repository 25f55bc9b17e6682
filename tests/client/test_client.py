import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

import covey
from testkit.samples import is_same_partition, make_customers, make_long_search, make_three_blobs
from testkit.servers import wait_until


def test_two_clients_share_one_registry(server):
    registry, values = CollectorRegistry(), make_three_blobs()[0]
    with covey.Client.local(registry=registry) as first, server.create_client(registry=registry) as second:
        for client in (first, second):
            client.fit(values, covey.KMeans(3))
        with pytest.raises(covey.InvalidArgument):
            second.fit(values, covey.KMeans(0))
    for status, count in (("OK", 2), ("INVALID_ARGUMENT", 1)):
        labels = {"method": "Fit", "algorithm": "kmeans", "status": status}
        assert registry.get_sample_value("covey_client_latency_seconds_count", labels) == count


def test_the_sdk_imports_no_numba():
    script = "import sys, covey; covey.Client('127.0.0.1:1').close(); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_threads_can_share_a_client(client):
    tables = [make_three_blobs(seed=seed)[0] for seed in range(12)]

    def fit_centers(values):
        return client.fit(values, covey.KMeans(4)).centers

    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(fit_centers, tables)), list(map(fit_centers, tables)))


def test_closed_client_raises():
    with covey.Client.local() as client:
        model = client.fit(make_three_blobs()[0], covey.KMeans(3))
    with pytest.raises(covey.FailedPrecondition, match="closed"):
        model.predict(make_three_blobs()[0])


def test_plaintext_token_is_rejected_beyond_loopback():
    with pytest.raises(covey.InvalidArgument, match="plaintext"):
        covey.Client("covey.invalid:50051", token="secret")


def test_results_escape_user_text(local):
    table, expected_labels = make_customers()
    model = local.fit(table.rename(columns={"age": "<script>\x1b[2J"}), covey.KMeans(2), scale="standard")
    assert "<script>" not in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_html_()
    assert "\x1b" not in repr(model)
    assert "plan is gold (100% vs 50%)" in repr(model)
    for backend in ("pandas", "polars", "pyarrow"):
        assert model.to_frame(backend).shape == (2, 3)
    assert is_same_partition(
        model.predict(table.set_axis([c.name for c in model.columns], axis=1)).to_frame()["cluster"],
        expected_labels,
    )


@pytest.mark.parametrize("remote", [False, True])
def test_the_async_client_makes_the_same_calls(server, remote):
    values, truth = make_three_blobs()

    async def run_scenario():
        async with covey.AsyncClient(server.address) if remote else covey.AsyncClient.local() as client:
            progress_events = []
            fits = (client.fit(values, covey.KMeans(k), progress=progress_events.append) for k in (2, 3))
            _, model = await asyncio.gather(*fits)
            assert progress_events
            assert is_same_partition((await model.predict(values)).labels, truth)
            with pytest.raises(covey.NotFound):
                await client.get_model("nowhere")

    asyncio.run(run_scenario())


def test_the_async_client_has_every_call():
    assert {name for name in dir(covey.Client) if name[0] != "_"} <= set(dir(covey.AsyncClient))


def test_cancelling_a_task_stops_the_server_s_work(server):
    async def run_scenario():
        async with covey.AsyncClient(server.address) as client:
            searching = asyncio.Event()
            task = asyncio.create_task(
                client.search_subspaces(**make_long_search(), progress=lambda p: p.level and searching.set())
            )
            await searching.wait()
            assert server.get_metric("covey_work_running") == 1
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(wait_until, lambda: server.get_metric("covey_work_running") == 0, 5)

    asyncio.run(run_scenario())
