"""A real `dask scheduler` and real `dask worker` processes, with every address on 127.0.0.1."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import distributed
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from testkit.servers import wait_until

DASK_EXECUTABLE = str(Path(sys.executable).with_name("dask"))
# Schedulers and workers open an HTTP port even without a dashboard, by default on every interface.
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskProcesses:
    """A scheduler and its workers. `tls` holds the paths of a CA certificate, a certificate and its key."""

    def __init__(self, directory, port=0, tls=None, env=None):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._env, self._processes = directory, os.environ | (env or {}), []
        self._flags, security = LOOPBACK_FLAGS, None
        if tls:
            ca, certificate, key = map(str, tls)
            self._flags = [*LOOPBACK_FLAGS, "--protocol", "tls", "--tls-ca-file", ca]
            self._flags += ["--tls-cert", certificate, "--tls-key", key]
            security = distributed.Security(
                True, tls_ca_file=ca, tls_client_cert=certificate, tls_client_key=key
            )
        scheduler_file = directory / "scheduler.json"
        self._start_process("scheduler", "--port", port, "--scheduler-file", scheduler_file)
        try:
            wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
            self.address = json.loads(scheduler_file.read_text())["address"]
            self.client = distributed.Client(self.address, security=security, set_as_default=False)
        except BaseException:
            self.kill()
            raise

    def _start_process(self, *arguments):
        with (self._directory / "dask.log").open("a") as log:
            command = [DASK_EXECUTABLE, *map(str, arguments), *self._flags]
            self._processes.append(psutil.Popen(command, stderr=log, env=self._env))

    def add_workers(self, count, memory="2GB", nanny=True):
        total_count = len(self.client.nthreads()) + count
        options = ["--nthreads", 1, "--memory-limit", memory, "--local-directory", self._directory]
        for _ in range(count):
            self._start_process("worker", self.address, *options, "--nanny" if nanny else "--no-nanny")
        self.client.wait_for_workers(total_count, timeout=60)

    def count_new_keys(self, *prefixes):
        """Return (worker_count, len(prefixes)): the keys stored by each worker since the previous call."""

        def count_keys(dask_worker):
            keys = [
                str(event[0]).lstrip("('") for event in dask_worker.state.log if event[1] == "put-in-memory"
            ]
            dask_worker.state.log.clear()
            return [sum(key.startswith(prefix) for key in keys) for prefix in prefixes]

        return np.array(list(self.client.run(count_keys).values()))

    def kill(self):
        for process in self._processes:
            for member in [process, *process.children(recursive=True)]:  # a nanny's child is its worker
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.client.close()
        finally:
            self.kill()


def wait_for_threads(server, threads):
    """Wait until `server` has logged that its cluster has `threads` worker threads."""

    def get_latest_count():
        return [event["threads"] for event in server.read_events() if event["event"] == "cluster"][-1:]

    wait_until(lambda: get_latest_count() == [threads])


def get_cluster_steps(server):
    """Return the `cluster step` events that a server with `--log-level debug` has logged."""
    return [event for event in server.read_events() if event["event"] == "cluster step"]


def write_parquet(file, values, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    columns = {f"c{index}": column for index, column in enumerate(np.asarray(values).T)}
    pq.write_table(pa.table(columns), file, use_dictionary=False, **options)
