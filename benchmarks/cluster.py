"""python -m benchmarks.cluster [PART ...]: the Dask executor, on a cluster that it starts on loopback."""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import covey
from testkit import generators
from testkit.dask_cluster import DaskProcesses, get_cluster_steps, wait_for_threads, write_parquet
from testkit.planted import make_planted_clusters
from testkit.samples import list_clusters
from testkit.servers import ServerProcess

_SPEED_UP, _MIN_SECONDS = 1.7, 20
_FILE_ROWS, _COLUMNS, _K = 1 << 18, 16, 16  # a file is one part, of 34 MB
_WORKER_BYTES = 500_000_000
_MEASURES = ("batches", "sent", "received", "seconds", "worker_seconds")


def print_table(*lines):
    print("\n| " + " | ".join(lines[0]) + " |\n" + "|---" * len(lines[0]) + "|")
    for line in lines[1:]:
        print("| " + " | ".join(line) + " |", flush=True)


@contextmanager
def start_cluster(directory, **env):
    with DaskProcesses(
        directory / "dask", env={"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
    ) as dask:
        flags = ["--scheduler", dask.address, "--data-roots", directory, "--log-level", "debug"]
        with ServerProcess(directory / "server", *flags, env=env) as server, server.create_client() as client:
            yield dask, server, client


def scale_workers(dask, server, workers, **options):
    dask.add_workers(workers - len(dask.client.nthreads()), **options)
    wait_for_threads(server, workers)


def time_call(dask, server, call):
    """The answer, its seconds and its steps, and the CPU seconds of the server and of the scheduler."""

    def read_cpu_seconds():
        scheduler = dask.client.run_on_scheduler(time.process_time)
        return np.array([sum(psutil.Process(server.process.pid).cpu_times()[:2]), scheduler])

    before, used, start = len(get_cluster_steps(server)), read_cpu_seconds(), time.perf_counter()
    answer = call()
    return answer, time.perf_counter() - start, get_cluster_steps(server)[before:], read_cpu_seconds() - used


def measure_scaling(directory, size):
    """One search on one worker, and then on two."""
    values = np.random.default_rng(0).normal(size=(20_000, round(20 * size ** (1 / 4))))
    method = covey.Subclu(eps=0.3, min_points=30)
    print(f"\n{method} on {values.shape[0]:,} x {values.shape[1]} Gaussian rows, to 4 columns:")
    lines, runs = [], []
    with start_cluster(directory) as (dask, server, client):
        search = partial(client.search_subspaces, values, method, max_subspaces=10**6)
        for workers in (1, 2):
            scale_workers(dask, server, workers)
            while not all(dask.client.run(lambda: "covey_service.engines.dbscan" in sys.modules).values()):
                # The workers load their kernels.
                client.search_subspaces(values[:, :12], method, max_dimensions=3)
            found, seconds, sent, cpu = time_call(dask, server, partial(search, max_dimensions=4))
            assert found.complete
            runs.append((seconds, list_clusters(found)))
            busy = sum(step["worker_seconds"] for step in sent)
            figures = (f"{item:.1f}" for item in (seconds, busy, *cpu))
            lines.append([str(workers), f"{found.subspaces:,}", *figures, f"{runs[0][0] / seconds:.2f}x"])
    assert runs[0][1] == runs[1][1]
    print_table(
        ["Workers", "Subspaces", "s", "In tasks, s", "Server CPU, s", "Scheduler CPU, s", "Speed-up"], *lines
    )
    if runs[0][0] < _MIN_SECONDS * size:
        print(f"\nOne worker took under {_MIN_SECONDS * size:g} s: raise --size.")
    return runs[0][0] >= max(_SPEED_UP * runs[1][0], _MIN_SECONDS * size)


def write_blobs(directory, files):
    """Returns the blobs' true centers."""
    centers = np.random.default_rng(0).normal(0, 2, (_K, _COLUMNS))
    for index in range(files):
        random = np.random.default_rng([1, index])
        values = centers[random.integers(_K, size=_FILE_ROWS)] + random.normal(size=(_FILE_ROWS, _COLUMNS))
        write_parquet(directory / f"{index:04}.parquet", values, compression="none")
    return centers


def measure_traffic(directory, size):
    """What a step costs on two workers. Nothing is left to the server, so that all steps count."""
    files = max(round(8 * size), 4)
    write_blobs(directory / "rows", files)
    rows, parquet = generators.make_blobs(20_000, _COLUMNS, _K), covey.Parquet("rows")
    values = make_planted_clusters(0, rows=round(20_000 * size), dimensions=(3, 6))[0]
    shape, fitted = f"{len(values):,} x 20", f"k={_K}, {files * _FILE_ROWS:,} x {_COLUMNS}"
    lines = []
    with start_cluster(directory, COVEY_LOCAL_SECONDS="0") as (dask, server, client):
        scale_workers(dask, server, 2)
        search = partial(client.search_subspaces, values)
        steady = {"max_iterations": 10, "tolerance": 0}
        model = client.fit(rows, covey.KMeans(_K))

        def predict_parquet(model):
            client.predict(model, parquet, output_path=f"labels-{time.time_ns()}")

        calls = {
            f"SUBCLU, {shape}": partial(search, covey.Subclu(eps=0.01, min_points=20), max_dimensions=3),
            f"DynamicEps, {shape}": partial(search, covey.DynamicEps(min_points=20), max_dimensions=2),
            f"Auto, {shape}": partial(search, covey.Auto()),
            f"Sweep of 32 k-means, 20,000 x {_COLUMNS}": partial(
                client.sweep, rows, [*map(covey.KMeans, range(2, 34))]
            ),
            f"k-means, {fitted}": partial(client.fit, parquet, covey.KMeans(init=rows[:_K], **steady)),
            f"Full mixture, {fitted}": partial(client.fit, parquet, covey.GaussianMixture(_K, **steady)),
            f"Predict, {fitted}": partial(predict_parquet, model),
        }
        for name, call in calls.items():
            call()  # the workers load their kernels
            _, seconds, sent, cpu = time_call(dask, server, call)
            # A fit's first step fetches the sample, and its last one the profile.
            counted = sent[1:-1] if call.func == client.fit else sent
            mean = {key: statistics.mean(step[key] for step in counted) for key in _MEASURES}
            lines.append(
                [name, f"{seconds:.2f}", str(len(sent)), f"{mean['batches']:.1f}"]
                + [f"{mean[key] / 1e3:,.1f}" for key in ("sent", "received")]
                + [f"{mean[key] * 1e3:,.0f}" for key in ("seconds", "worker_seconds")]
                + [f"{item * 1e3 / len(sent):,.0f}" for item in cpu]
            )
    costs = ["Dask tasks", "kB out", "kB back", "ms", "In tasks, ms", "Server CPU, ms", "Scheduler CPU, ms"]
    print_table(["Call", "Whole call, s", "Steps", *costs], *lines)
    return True


def measure_memory(directory, size):
    """k-means on four times the two workers' memory limit."""
    file_bytes = 8 * _FILE_ROWS * _COLUMNS
    files = -(-round(4 * 2 * _WORKER_BYTES * size) // file_bytes)
    centers = write_blobs(directory / "rows", files)
    with start_cluster(directory) as (dask, server, client):
        scale_workers(dask, server, 2, memory=_WORKER_BYTES)
        workers = set(dask.client.nthreads())
        model, seconds, sent, _ = time_call(
            dask, server, lambda: client.fit(covey.Parquet("rows"), covey.KMeans(_K))
        )
        assert set(dask.client.nthreads()) == workers, "a worker was restarted"
        status = dask.client.run(Path("/proc/self/status").read_text).values()
    peak = max(int(text.split("VmHWM:")[1].split()[0]) for text in status) * 1024
    error = np.linalg.norm(model.centers[:, None] - centers, axis=2).min(axis=0).max()
    figures = {
        "Rows": f"{files * _FILE_ROWS:,} x {_COLUMNS}",
        "Table, GB": f"{files * file_bytes / 1e9:.2f}",
        "Workers' limit, GB": f"2 x {_WORKER_BYTES / 1e9}",
        "A worker's peak, GB": f"{peak / 1e9:.2f}",
        "Passes": str(len(sent)),
        "s": f"{seconds:.1f}",
        "Worst center's error": f"{error:.4f}",
    }
    print_table(figures.keys(), figures.values())
    return peak < _WORKER_BYTES and error < 0.05


def main():
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_scaling, measure_traffic, measure_memory)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    parser.add_argument("--size", type=float, default=1.0, help="scales the work")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(parts):
        parser.error("there is no such part")
    missed = []
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as directory:
            if not parts[name](Path(directory), arguments.size):
                missed.append(name)
    return f"missed the target: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
