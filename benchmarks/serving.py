"""python -m benchmarks.serving [PART ...]: a loopback server beside bare grpcio, and start-up times."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import grpc
import numpy as np

import covey
from benchmarks import bare_grpc
from benchmarks.timing import read_memory_megabytes, reset_peak_memory
from testkit.generators import make_blobs
from testkit.samples import make_long_search
from testkit.servers import COVEY_EXECUTABLE, ServerProcess, wait_until

_LIBRARIES = "import duckdb, google.protobuf, numba, prometheus_client, pydantic.types, rich.table, typer"
_UPLOAD_SERVERS = 7  # bare streaming varies by a third from one pair of processes to the next


@contextmanager
def open_bare_channel(centers=None):
    with bare_grpc.start_server(centers) as address, grpc.insecure_channel(address) as channel:
        yield channel


def time_call(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_interleaved(calls, rounds, repeats):
    """The times of each call, taken in turns so that drift affects them alike. The first turn is dropped."""
    turns = [[[time_call(call) for _ in range(repeats)] for call in calls] for _ in range(rounds + 1)]
    return np.array(turns[1:]).transpose(1, 0, 2).reshape(len(calls), -1)


def print_row(description, figure, baseline, value, target=None, at_least=False):
    bound = ""
    if target:
        met = value >= target if at_least else value <= target
        bound = f"{'at least' if at_least else 'at most'} {target:g}{'' if met else ', missed'}"
    print(f"| {description} | {figure} | {baseline} | {value:.2f} | {bound} |", flush=True)


def measure_predict(directory):
    values = make_blobs(10_000, 10, 8)
    with ServerProcess(directory) as server, server.create_client() as client, ExitStack() as stack:
        model, row = client.fit(values, covey.KMeans(8), name="bench"), values[:1]
        channel = stack.enter_context(open_bare_channel(model.centers))
        empty, minimal_predict = channel.unary_unary("/bare/Empty"), bare_grpc.create_minimal_predict(channel)
        assert client.predict("bench", row).labels == minimal_predict(row) == model.labels[0]
        calls = [lambda: client.predict("bench", row), lambda: minimal_predict(row), lambda: empty(b"")]
        ours, unchecked, nothing = time_interleaved(calls, rounds=20, repeats=250) * 1e6
        for description, times, rank, target in (
            ("One-row Predict, median", ours, 50, None),
            ("The least that it could be, with no checks", unchecked, 50, None),
            ("One-row Predict, 99th percentile", ours, 99, 2),
        ):
            mine, peer_result = np.percentile(times, rank), np.percentile(nothing, rank)
            print_row(
                description, f"{mine:.0f} µs", f"empty call, {peer_result:.0f} µs", mine / peer_result, target
            )
        with server.create_client() as other, ThreadPoolExecutor() as pool:
            pool.submit(other.search_subspaces, **make_long_search())
            wait_until(lambda: server.get_metric("covey_work_running"))
            busy = np.percentile(time_interleaved(calls[:1], rounds=12, repeats=250), 99) * 1e6
            assert server.get_metric("covey_work_running") == 1
            other.close()
        idle = np.percentile(ours, 99)
        print_row("The same during a search", f"{busy:.0f} µs", f"idle, {idle:.0f} µs", busy / idle, 10)


def _measure_one_upload(directory, values):
    """Covey's speed, that of a stream that drops its chunks and of one that keeps them, and the memory."""
    with ServerProcess(directory) as server, server.create_client() as client, open_bare_channel() as channel:

        def send_table():  # rejected as soon as the whole table has arrived
            with suppress(covey.NotFound):
                client.predict("absent", values)

        def send_bare_chunks():
            assert (
                int(channel.stream_unary("/bare/Drain")(bare_grpc.iter_chunks(values.data.cast("B"))))
                == values.nbytes
            )

        before = reset_peak_memory(server.process.pid)
        times = time_interleaved(
            [send_table, send_bare_chunks, bare_grpc.create_exchange_call(channel, values.nbytes, 0)],
            rounds=5,
            repeats=1,
        )
        return *250 / np.median(times, axis=1), read_memory_megabytes("VmHWM", server.process.pid) - before


def measure_upload(directory):
    runs = np.array(
        [_measure_one_upload(directory, np.ones((3_125_000, 10))) for _ in range(_UPLOAD_SERVERS)]
    )
    (ours, dropped, kept, _), peak = np.median(runs, axis=0), runs[:, 3].max()
    figure = f"{ours:.0f} MB/s"
    print_row(
        "Sending 250 MB", figure, f"bare chunks, {dropped:.0f} MB/s", ours / dropped, 0.8, at_least=True
    )
    ratios = runs[:, 0] / runs[:, 1]
    print_row("The same, with the least favourable server", "", "", ratios.min())
    print_row("Sending 250 MB", figure, f"bare chunks kept in an array, {kept:.0f} MB/s", ours / kept)
    print_row("The server's memory for it", f"{peak:.0f} MB", "250 MB", peak / 250, 1.3)


def measure_startup(directory):
    for name, target in (("no cache", 90), ("a cache", 5)):
        began = time.perf_counter()
        with ServerProcess(directory, env={"COVEY_CACHE_DIR": str(directory / "cache")}):
            taken = time.perf_counter() - began
        print_row(f"Server ready, with {name}", f"{taken:.1f} s", "", taken, target)


def measure_command(directory):
    values = np.random.default_rng(0).random((200, 8))
    values[:70, :3] = 0.5 + values[:70, :3] / 50
    np.savetxt(directory / "table.csv", values, delimiter=",", header=",".join("abcdefgh"), comments="")

    def run_search():
        environment = os.environ | {"COVEY_CACHE_DIR": str(directory / "cache")}
        subprocess.run(
            [COVEY_EXECUTABLE, "search", directory / "table.csv"],
            env=environment,
            check=True,
            capture_output=True,
        )

    first, later = time_call(run_search), np.median([time_call(run_search) for _ in range(5)])
    print_row("`covey search`, 200 rows, the first time", f"{first:.1f} s", "", first, 45)
    print_row("The same with compiled kernels", f"{later:.2f} s", "", later, 2)


def measure_fixed_cost(directory):
    """What a call costs with next to nothing to compute."""
    two = np.eye(2)
    with ServerProcess(directory) as server, server.create_client() as remote, covey.Client.local() as local:
        for where, client in (("local", local), ("over gRPC", remote)):
            fit = partial(client.fit, two, covey.Dbscan(1.0))
            score = partial(client.evaluate, None, [0, 1], truth=[0, 1], metrics=["ari"])
            for description, times in zip(
                ("A fit", "ARI"), time_interleaved([fit, score], rounds=5, repeats=100)
            ):
                print(
                    f"| {description} of two rows, {where} | {np.median(times) * 1e6:.0f} µs | | | |",
                    flush=True,
                )
    imports = partial(subprocess.run, [sys.executable, "-c", _LIBRARIES], check=True)
    taken = np.median(time_interleaved([imports], rounds=5, repeats=1))
    print(f"| Importing the command line's libraries | {taken:.2f} s | | | |")


PARTS = {
    "predict": measure_predict,
    "upload": measure_upload,
    "start": measure_startup,
    "command": measure_command,
    "least": measure_fixed_cost,
}

if __name__ == "__main__":
    print("| What | Covey | Beside | Ratio or seconds | Target |\n" + "|---" * 5 + "|")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
