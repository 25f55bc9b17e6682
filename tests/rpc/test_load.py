"""Admission control and limits on an overloaded server."""

import threading
from contextlib import ExitStack, contextmanager, suppress

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import covey
from covey.v1 import service_pb2_grpc, streams_pb2
from testkit.samples import make_long_search, make_three_blobs
from testkit.servers import ServerProcess, wait_until

FLAGS = (
    "--slots 2 --queue 1 --max-streams 5 --memory 1.5GiB --max-rows 200000 --max-categories 50 --max-k 100"
)


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    with ServerProcess(
        tmp_path_factory.mktemp("small_server"), *FLAGS.split(), "--stall-seconds", 3
    ) as process:
        yield process
        wait_until(lambda: process.get_metric("covey_memory_reserved_bytes") == 0)
        assert process.get_metric("covey_server_latency_seconds_count", status="INTERNAL") == 0


@contextmanager
def run_searches(server, search_count):
    """Run `search_count` long searches, and cancel them on exit."""
    progress_events = []

    def run_search(client):
        with suppress(covey.Cancelled):
            client.search_subspaces(**make_long_search(), progress=progress_events.append)

    with server.create_client() as client:
        for _ in range(search_count):
            threading.Thread(target=run_search, args=(client,)).start()
        wait_until(
            lambda: (
                server.get_metric("covey_work_running") + server.get_metric("covey_work_queued")
                == search_count
            )
        )
        yield progress_events
    wait_until(lambda: server.get_metric("covey_calls_in_flight") == 0, seconds=5)


def test_full_queue_rejects_only_heavy_calls(small_server):
    values, _ = make_three_blobs()
    with (
        small_server.create_client(timeout=5) as client,
        grpc.insecure_channel(small_server.address) as channel,
    ):
        model = client.fit(values, covey.KMeans(3))
        with run_searches(small_server, 3) as progress_events:
            with pytest.raises(covey.ResourceExhausted, match="queue"):
                client.fit(values, covey.KMeans(3))
            assert model.predict(values[:1]).labels == model.labels[0]
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=1)
            assert health.status == health_pb2.HealthCheckResponse.SERVING
            wait_until(lambda: {"queued", "searching"} <= {event.stage for event in progress_events})
        assert len(client.fit(values, covey.KMeans(3)).centers) == 3


@pytest.mark.parametrize("termination", ["cancellation", "deadline"])
def test_terminated_call_releases_cpu(small_server, termination):
    if termination == "cancellation":
        with run_searches(small_server, 2):
            pass
    else:
        with small_server.create_client() as client, pytest.raises(covey.DeadlineExceeded):
            client.search_subspaces(**make_long_search(), timeout=1)
    wait_until(lambda: small_server.get_metric("covey_work_running") == 0, seconds=5)
    assert psutil.Process(small_server.process.pid).cpu_percent(0.5) < 30


@pytest.mark.parametrize(
    ("data", "algorithm", "cause"),
    [
        (np.zeros((200_001, 1)), covey.KMeans(2), "--max-rows"),
        (
            {"city": [f"city{number}" for number in range(51)] * 4},
            covey.KMeans(2),
            "categories in column 'city'.*--max-categories",
        ),
        (np.zeros((200, 1)), covey.KMeans(101), "--max-k"),
        (np.arange(30_000.0)[:, None], covey.Agglomerative("group_average"), "MB of memory.*single"),
    ],
)
def test_limit_error_names_flag(small_server, data, algorithm, cause):
    with small_server.create_client() as client, pytest.raises(covey.ResourceExhausted, match=cause):
        client.fit(data, algorithm)


def test_stream_limit_and_stall_timeout(small_server):
    finished = threading.Event()

    def iter_stalled_frames():
        table = {"packed": {"shape": [100_000, 10], "type": "NUMBER_TYPE_FLOAT64", "slot": 1}}
        yield streams_pb2.FitStreamRequest(request={"table": table})
        finished.wait(60)

    with ExitStack() as stack:
        stack.callback(finished.set)
        stub = service_pb2_grpc.ClusteringServiceStub(
            stack.enter_context(grpc.insecure_channel(small_server.address))
        )
        client = stack.enter_context(small_server.create_client())
        calls = [stub.FitStream(iter_stalled_frames()) for _ in range(5)]
        wait_until(lambda: small_server.get_metric("covey_memory_reserved_bytes") == 5 * 8_000_000)
        with pytest.raises(covey.ResourceExhausted, match="--max-streams"):
            client.fit(make_three_blobs()[0], covey.KMeans(3), progress=print)
        wait_until(lambda: small_server.get_metric("covey_streams_open") == 0)
        for call in calls:
            with pytest.raises(grpc.RpcError, match="CANCELLED"):
                list(call)
        assert len(client.fit(make_three_blobs()[0], covey.KMeans(3)).centers) == 3
