"""The SDK's choice between a unary call and its streaming variant."""

import asyncio
import signal
import subprocess
import sys

import numpy as np
import pytest

import covey
from testkit.samples import make_three_blobs
from testkit.servers import ServerProcess, wait_until


def get_logged_calls(server, request_id):
    calls = (event for event in server.read_events() if event.get("request_id") == request_id)
    return [(call["method"], call["status"]) for call in calls]


def test_unary_and_streaming_retries_share_a_request_id(server):
    values = make_three_blobs(5000)[0]
    with server.create_client() as client:
        first = client.fit(values, covey.KMeans(3), request_id="either")
        again = client.fit(values, covey.KMeans(3), request_id="either", progress=lambda _: None)
    assert first.id == again.id
    wait_until(lambda: get_logged_calls(server, "either") == [("Fit", "OK"), ("FitStream", "OK")])


def test_oversized_unary_result_is_retried_on_the_stream(server, local):
    values, mixture = np.random.default_rng(0).random((60, 400)), covey.GaussianMixture(4, max_iterations=1)
    with server.create_client() as client:
        model = client.fit(values, mixture, request_id="large")
    np.testing.assert_array_equal(model.covariances, local.fit(values, mixture).covariances)
    wait_until(
        lambda: get_logged_calls(server, "large") == [("Fit", "RESOURCE_EXHAUSTED"), ("FitStream", "OK")]
    )


@pytest.mark.parametrize("max_label", [127, 128, 32_768, 2**31, 2**63 - 1])
def test_narrowed_labels_round_trip(server, max_label):
    labels = np.tile([-1, 0, max_label], 30_000)
    with server.create_client() as client:
        table = client.evaluate(None, labels, truth=-1 - labels, metrics=["ari"]).contingency
    assert table.clusters.tolist() == [-1, 0, max_label]
    assert table.classes.tolist() == [-1 - max_label, -1, 0]


def test_streamed_labels_are_int64(server):
    values = np.arange(100_000.0)[:, None]
    with server.create_client() as client:
        model = client.fit(values, covey.KMeans(129))
        labels = model.predict(values).labels
    assert labels.dtype == np.int64
    np.testing.assert_array_equal(labels, model.labels)


def test_cancelling_a_task_stops_a_unary_call(server):
    long_running = covey.KMeans(200, restarts=100_000)

    async def run_scenario():
        async with covey.AsyncClient(server.address) as client:
            task = asyncio.create_task(
                client.fit(make_three_blobs(5000)[0], long_running, request_id="long_running")
            )
            await asyncio.to_thread(wait_until, lambda: server.get_metric("covey_work_running"))
            task.cancel()
            await asyncio.to_thread(
                wait_until, lambda: get_logged_calls(server, "long_running") == [("Fit", "CANCELLED")], 5
            )

    asyncio.run(run_scenario())


def test_ctrl_c_stops_a_unary_call(server):
    script = f"""import signal, covey, numpy
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
client, values = covey.Client("{server.address}"), numpy.random.default_rng(0).random((5000, 3))
try:
    client.fit(values, covey.KMeans(200, restarts=100_000), request_id="interrupted")
except KeyboardInterrupt:
    input()  # so that it is not the closing of the connection that stops the work"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
        try:
            wait_until(lambda: server.get_metric("covey_work_running"))
            process.send_signal(signal.SIGINT)
            wait_until(lambda: get_logged_calls(server, "interrupted") == [("Fit", "CANCELLED")], 5)
            assert process.poll() is None
        finally:
            process.kill()


def test_upload_limit_applies_to_unary_and_streaming_calls(tmp_path):
    with ServerProcess(tmp_path, "--max-upload", "50KB") as server, server.create_client() as client:
        for progress in (None, lambda _: None):
            assert len(client.fit(np.eye(70), covey.KMeans(2), progress=progress).labels) == 70
            with pytest.raises(covey.ResourceExhausted, match="--max-upload"):
                client.fit(np.eye(90), covey.KMeans(2), progress=progress)
