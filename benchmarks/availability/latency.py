"""Latency beside other load. A scenario yields (description, ratio to the idle server, limit)."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

import covey
from benchmarks.availability import noisy_tenant
from benchmarks.availability.noisy_tenant import NOISY_TOKEN, THREAD_COUNT
from benchmarks.serving import time_call
from covey_service.runtime.resource_limits import get_core_count
from testkit.generators import make_blobs
from testkit.replicas import fit_named_model, predict_row
from testkit.samples import make_long_search
from testkit.servers import ServerProcess, wait_until

_QUIET_TOKEN = "quiet-0123456789abcdef"
_CREDENTIALS = f"""credential = [
    {{ token = "{_QUIET_TOKEN}", namespace = "quiet" }},
    {{ token = "{NOISY_TOKEN}", namespace = "noisy" }},
]"""
_SAMPLE_SECONDS = 5
_QUIET_PAUSE_SECONDS = 0.005
_BUSY_LOOP = "import time\ndeadline = time.monotonic() + 60\nwhile time.monotonic() < deadline: pass"


def measure_percentile(client, pause_seconds=0.0):
    """Return the 99th percentile of one-row Predicts, in milliseconds."""
    durations, deadline = [], time.monotonic() + _SAMPLE_SECONDS
    while time.monotonic() < deadline:
        durations.append(time_call(partial(predict_row, client, 0)))
        if pause_seconds:
            time.sleep(pause_seconds)
    return 1000 * np.percentile(durations, 99)


def _compare_percentiles(loaded, idle, limit, details=""):
    return f"Predict's 99th percentile {loaded:.1f} ms, idle {idle:.1f} ms{details}", loaded / idle, limit


def measure_quiet_tenant(prepare_call, saturation_metric, saturation_value, directory):
    """The server is saturated once the noisy namespace's `saturation_metric` reaches `saturation_value`."""
    (directory / "credentials.toml").write_text(_CREDENTIALS)
    with (
        ServerProcess(
            directory, "--credentials", directory / "credentials.toml", "--memory", "4GiB"
        ) as server,
        server.create_client(token=_QUIET_TOKEN, retries=0) as client,
    ):
        get_noisy_metric = partial(server.get_metric, namespace="noisy")
        fit_named_model(client)
        idle = measure_percentile(client, _QUIET_PAUSE_SECONDS)
        with noisy_tenant.run_noisy_tenant(server, prepare_call):
            wait_until(lambda: get_noisy_metric(saturation_metric) >= saturation_value)
            previous_count = get_noisy_metric("covey_namespace_calls_total")
            loaded = measure_percentile(client, _QUIET_PAUSE_SECONDS)
            call_rate = (get_noisy_metric("covey_namespace_calls_total") - previous_count) / _SAMPLE_SECONDS
            # This needs a stream, memory and a slot, and raises if the noisy namespace has left none.
            fit_seconds = time_call(
                partial(client.fit, make_blobs(100_000, 10, 8), covey.KMeans(8), timeout=20)
            )
    details = f"; an 8 MB fit {fit_seconds:.2f} s; the other tenant ends {call_rate:,.0f} calls a second"
    yield _compare_percentiles(loaded, idle, 3, details)


def measure_search(directory):
    with ServerProcess(directory) as server, server.create_client() as client:
        fit_named_model(client)
        idle = measure_percentile(client)
        with ThreadPoolExecutor() as pool, server.create_client() as search_client:
            pool.submit(search_client.search_subspaces, **make_long_search())
            wait_until(lambda: server.get_metric("covey_work_running"))
            loaded = measure_percentile(client)
            assert server.get_metric("covey_work_running") == 1
    yield _compare_percentiles(loaded, idle, 10)


def measure_busy_machine(directory):
    with ServerProcess(directory) as server, server.create_client() as client, ExitStack() as stack:
        fit = partial(client.fit, client.upload(make_blobs(100_000, 16, 8)), covey.KMeans(100), store=False)
        idle = np.median([time_call(fit) for _ in range(3)])
        for _ in range(get_core_count()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", _BUSY_LOOP])).kill)
        loaded = np.median([time_call(fit) for _ in range(3)])
    yield f"A fit beside one busy process a core {loaded:.2f} s, idle {idle:.2f} s", loaded / idle, 3


_STREAMS_OPEN = "covey_namespace_streams_open"
SCENARIOS = {
    "watchers": partial(measure_quiet_tenant, noisy_tenant.prepare_watchers, _STREAMS_OPEN, THREAD_COUNT),
    "uploads": partial(measure_quiet_tenant, noisy_tenant.prepare_uploads, _STREAMS_OPEN, THREAD_COUNT),
    "fits": partial(measure_quiet_tenant, noisy_tenant.prepare_fits, "covey_namespace_work_queued", 30),
    "flood": partial(measure_quiet_tenant, noisy_tenant.prepare_flood, "covey_namespace_calls_total", 1000),
    "search": measure_search,
    "busy": measure_busy_machine,
}
