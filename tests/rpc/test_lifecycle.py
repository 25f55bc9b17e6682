"""Server startup, readiness, draining and reconnection."""

import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import covey
from covey.v1 import service_pb2_grpc, streams_pb2
from testkit.samples import make_long_search, make_three_blobs
from testkit.servers import COVEY_EXECUTABLE, ServerProcess, wait_until


def get_http_status(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("conflicting_flag", ["--listen", "--metrics-listen"])
def test_port_in_use_error_names_address(server, conflicting_flag):
    address = server.address if conflicting_flag == "--listen" else server.http.removeprefix("http://")
    flags = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0", conflicting_flag: address}
    command = [COVEY_EXECUTABLE, "serve", *(argument for flag in flags.items() for argument in flag)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"cannot listen on {address}" in result.stderr


def test_compiling_server_is_live_but_not_ready(tmp_path, server):
    assert (get_http_status(f"{server.http}/healthz"), get_http_status(f"{server.http}/readyz")) == (200, 200)
    with ServerProcess(
        tmp_path, env={"COVEY_CACHE_DIR": str(tmp_path / "empty"), "COVEY_THREADS": "1"}, wait=False
    ) as compiling_server:
        assert (
            get_http_status(f"{compiling_server.http}/healthz"),
            get_http_status(f"{compiling_server.http}/readyz"),
        ) == (200, 503)
        compiling_server.process.terminate()
        assert compiling_server.process.wait(30) == 0


def test_server_starts_without_writable_directory(tmp_path):
    (tmp_path / "file").touch()
    unwritable_path = str(tmp_path / "file" / "directory")
    with (
        ServerProcess(
            tmp_path,
            store=unwritable_path,
            env={"HOME": unwritable_path, "COVEY_CACHE_DIR": unwritable_path},
            wait=False,
        ) as server,
        server.create_client() as client,
    ):
        assert client.evaluate(None, [0, 0, 1], truth=[5, 5, 2], metrics=["ari"])["ari"] == 1
        with pytest.raises(covey.FailedPrecondition, match="--store"):
            client.fit(make_three_blobs()[0], covey.KMeans(3))


def test_sigterm_delays_then_drains_calls_until_timeout(tmp_path):
    flags = "--shutdown-delay-seconds", 600, "--drain-seconds", 4
    with ServerProcess(tmp_path, *flags) as server, ThreadPoolExecutor() as pool:

        def iter_delayed_frames():
            table = {"packed": {"shape": [3, 1], "type": "NUMBER_TYPE_FLOAT64", "slot": 1}}
            yield streams_pb2.FitStreamRequest(request={"table": table, "algorithm": {"kmeans": {"k": 2}}})
            server.wait_for_event("draining")
            yield streams_pb2.FitStreamRequest(chunk={"slot": 1, "data": np.array([0.0, 1.0, 9.0]).tobytes()})

        with server.create_client(retries=0) as client, grpc.insecure_channel(server.address) as channel:
            search = pool.submit(client.search_subspaces, **make_long_search())
            fit = service_pb2_grpc.ClusteringServiceStub(channel).FitStream(iter_delayed_frames())
            wait_until(lambda: server.get_metric("covey_streams_open") == 2)
            server.process.terminate()
            server.wait_for_event("stopping")
            assert get_http_status(f"{server.http}/readyz") == 503
            assert client.list_models() == []
            server.process.terminate()  # a second signal ends the delay
            assert list(fit)[-1].response.model.inertia == 0.5
            assert get_http_status(f"{server.http}/readyz") == 503
            assert isinstance(search.exception(30), covey.Unavailable)
        assert server.process.wait(30) == 0


def test_sdk_retries_until_server_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    with (
        covey.Client(address, retries=1) as single_retry_client,
        pytest.raises(covey.Unavailable, match=address),
    ):
        single_retry_client.list_models()
    with covey.Client(address, retries=30) as client, ThreadPoolExecutor() as pool:
        fit = pool.submit(client.fit, make_three_blobs(50_000)[0], covey.KMeans(3))
        with ServerProcess(tmp_path, "--listen", address, wait=False):
            assert len(fit.result().labels) == 50_000


def test_idle_call_survives_keepalive_and_max_connection_age(tmp_path):
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    values = np.random.default_rng(0).random((400_000, 1))
    with (
        ServerProcess(tmp_path, "--slots", 1, "--connection-seconds", 1) as server,
        ThreadPoolExecutor() as pool,
        server.create_client() as client,
        grpc.insecure_channel(server.address, options) as channel,
    ):
        search = pool.submit(client.search_subspaces, **make_long_search(), timeout=7)
        wait_until(lambda: server.get_metric("covey_work_running"))
        table = {
            "packed": {"shape": [len(values), 1], "type": "NUMBER_TYPE_FLOAT64", "data": values.tobytes()}
        }
        request = {"table": table, "algorithm": {"kmeans": {"k": 2}}}
        unary = streams_pb2.FitStreamRequest(request=request).request
        assert service_pb2_grpc.ClusteringServiceStub(channel).Fit(unary).model.info.rows == len(values)
        assert isinstance(search.exception(), covey.DeadlineExceeded)


def test_warm_up_compiles_every_kernel():
    script = "from tests.rpc.warm_up_check import check_warm_up; check_warm_up()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
