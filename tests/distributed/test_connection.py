"""The connection to the scheduler: TLS, address validation, outages, and running without one."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import covey
from testkit import samples
from testkit.dask_cluster import DaskProcesses, get_cluster_steps, wait_for_threads
from testkit.servers import COVEY_EXECUTABLE, ServerProcess, wait_until
from tests import certificates
from tests.distributed.helpers import run_search

SUBCLU = covey.Subclu(eps=0.02, min_points=20)
NO_LOCAL_TIME_ENV = {"COVEY_LOCAL_SECONDS": "0"}


def test_server_reconnects_to_a_tls_scheduler_after_each_outage(tmp_path, local):
    files = certificates.issue_certificates(tmp_path, "covey")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    flags = ["--scheduler", f"tls://127.0.0.1:{port}", "--scheduler-ca", files.ca, "--log-level", "debug"]
    flags += ["--scheduler-certificate", files.covey[0], "--scheduler-key", files.covey[1]]
    values, truth = samples.make_three_blobs()
    with (
        ServerProcess(tmp_path, *flags, env=NO_LOCAL_TIME_ENV) as server,
        server.create_client(retries=0) as client,
        ThreadPoolExecutor() as pool,
    ):
        wait_until(
            lambda: any("Connection refused" in event.get("cause", "") for event in server.read_events())
        )
        future = pool.submit(run_search, client, SUBCLU)
        assert samples.is_same_partition(client.fit(values, covey.KMeans(3)).labels, truth)
        with pytest.raises(covey.Unavailable, match=r"scheduler cannot be reached: .*Connection refused"):
            future.result()

        with DaskProcesses(tmp_path / "first", port, (files.ca, *files.server)) as dask:
            dask.add_workers(1, nanny=False)
            assert run_search(client, SUBCLU) == run_search(local, SUBCLU)
            step_count = len(get_cluster_steps(server))
            assert step_count and dask.address.startswith("tls://")
            future = pool.submit(client.search_subspaces, **samples.make_long_search())
            wait_until(lambda: len(get_cluster_steps(server)) > step_count)
        with pytest.raises(covey.Unavailable, match="scheduler cannot be reached"):
            future.result()

        with DaskProcesses(tmp_path / "second", port, (files.ca, *files.server)) as dask:
            dask.add_workers(1, nanny=False)
            wait_for_threads(server, 1)
            assert run_search(client, SUBCLU) == run_search(local, SUBCLU)
    assert len(server.read_events()) == len(server.log.read_text().splitlines())  # every line is JSON


@pytest.mark.parametrize(
    ("address", "expected_message"),
    [
        # 0.0.0.0 is not a loopback address, yet a connection to it would only reach this test's own socket.
        ("tcp://0.0.0.0:{}", "beyond loopback must be tls://"),
        ("0.0.0.0:{}", "beyond loopback must be tls://"),
        ("tls://127.0.0.1:{}", "requires --scheduler-ca"),
        ("ws://127.0.0.1:{}", "must be tcp://HOST:PORT or"),
    ],
)
def test_unsafe_scheduler_address_is_rejected_before_connecting(address, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [COVEY_EXECUTABLE, "serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        command += ["--scheduler", address.format(listener.getsockname()[1])]
        process = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert process.returncode and expected_message in " ".join(process.stderr.split())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_without_a_scheduler_dask_is_not_imported(tmp_path):
    with (
        ServerProcess(tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server,
        server.create_client() as client,
    ):
        run_search(client, SUBCLU)
        client.select_k(samples.make_three_blobs()[0], covey.KMeans(), range(2, 5))
    imported = {line.rpartition("|")[2].strip() for line in server.log.read_text().splitlines()}
    assert "numba" in imported
    assert not imported & {"dask", "distributed", "covey_service.distributed"}


def test_dask_loggers_are_silenced():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    script = f"""
import logging
from covey_service.distributed.cluster import DaskCluster
DaskCluster("tcp://127.0.0.1:{port}", [None] * 3, [], 0.5)
for name in ("distributed", "distributed.client", "distributed.core", "tornado.application"):
    logging.getLogger(name).error("an unstructured line")
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert process.returncode == 0
    assert "an unstructured line" not in process.stdout + process.stderr
