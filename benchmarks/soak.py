"""python -m benchmarks.soak [--calls N]: 32 clients send good and bad calls, and check every answer.

It fails if the server dies, logs an error, answers wrongly, or does not give back what a call took.
"""

import argparse
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from benchmarks.soak_scenarios import SCENARIOS, SoakState
from benchmarks.timing import read_memory_megabytes
from testkit.servers import ServerProcess, wait_until

CLIENTS = 32
CALL_SECONDS = 120  # a call that hangs is a failure too
ALLOWED_GROWTH = 16  # MB; over 100,000 calls, that is a leak of 400 bytes a call
MAX_FAILURES = 20
IDLE_AT_ZERO = ("calls_in_flight", "streams_open", "work_running", "memory_reserved_bytes", "jobs_unfinished")


def draw_scenarios(calls):
    """Seeded scenarios that make at least this many calls together."""
    weights = np.array([scenario.weight for scenario in SCENARIOS])
    drawn = np.random.default_rng(0).choice(len(SCENARIOS), calls, p=weights / weights.sum())
    made = np.cumsum([SCENARIOS[index].calls for index in drawn])
    return [SCENARIOS[index] for index in drawn[: np.searchsorted(made, calls) + 1]]


def run_load(server, state, scenarios):
    """Runs the scenarios. Returns those that failed, and the server's memory by the fraction started."""
    waiting, failures, memory, stop = deque(enumerate(scenarios)), [], [], threading.Event()

    def run_client(client, seed):
        random = np.random.default_rng(seed)
        with suppress(IndexError):  # none is left
            while not stop.is_set():
                number, scenario = waiting.popleft()
                try:
                    scenario.run(state, client, random)
                except BaseException:  # pytest.raises fails with one that is no Exception
                    failures.append(f"scenario {number}:\n{traceback.format_exc()}")

    with ExitStack() as stack:
        # Without retries, so that no UNAVAILABLE is hidden.
        clients = [
            stack.enter_context(server.create_client(retries=0, timeout=CALL_SECONDS)) for _ in range(CLIENTS)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(stop.set)
        workers = [pool.submit(run_client, client, seed) for seed, client in enumerate(clients)]
        while wait(workers, 0.1).not_done and len(failures) < MAX_FAILURES and server.process.poll() is None:
            memory.append(
                (1 - len(waiting) / len(scenarios), read_memory_megabytes("VmRSS", server.process.pid))
            )
    return failures, np.array(memory)


def check_memory_growth(memory):
    """The first two fifths of the run let the heap and the thread pool reach their size."""
    fifths = np.median(np.interp(np.linspace(0, 1, 500), *memory.T).reshape(5, -1), axis=1)
    print("Resident memory, by fifths of the run:", ", ".join(f"{size:.0f}" for size in fifths), "MB")
    grown = fifths[4] - fifths[2]
    return [f"memory grew by {grown:.0f} MB after the third fifth"] if grown > ALLOWED_GROWTH else []


def find_leaked_resources(server, state):
    """What the server still holds, now that every scenario has cleared up after itself."""

    def list_nonzero_gauges():
        return [
            f"covey_{name} is {value:g}"
            for name in IDLE_AT_ZERO
            if (value := server.get_metric(f"covey_{name}"))
        ]

    with suppress(AssertionError):
        wait_until(lambda: not list_nonzero_gauges(), seconds=10)
    with server.create_client() as client:
        stored = {item.id for item in (*client.list_models(), *client.list_datasets(), *client.list_jobs())}
    return list_nonzero_gauges() + [
        f"{identifier} is stored, or lost, wrongly" for identifier in stored ^ state.get_model_ids()
    ]


def run_soak(server, calls):
    """Prints a summary, and returns what went wrong."""
    with server.create_client() as client:
        state = SoakState(client)
    scenarios = draw_scenarios(calls)
    before, start = server.get_metric("covey_server_latency_seconds_count"), time.perf_counter()
    failures, memory = run_load(server, state, scenarios)
    seconds = time.perf_counter() - start
    if server.process.poll() is not None:
        return [f"the server died with status {server.process.returncode}:\n{server.log.read_text()[-2000:]}"]
    served = server.get_metric("covey_server_latency_seconds_count") - before
    events = server.read_events()
    error_counts = Counter(event["status"] for event in events if event.get("status", "OK") != "OK")
    print(f"{served:,.0f} calls from {CLIENTS} clients in {seconds:.0f} s")
    print("Scenarios:", _format_counts(Counter(scenario.run.__name__ for scenario in scenarios)))
    print("Errors returned:", _format_counts(error_counts))
    failures += [f"the server logged {event}" for event in events if event["level"] == "error"]
    return failures or check_memory_growth(memory) + find_leaked_resources(server, state)


def _format_counts(counts):
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    calls = parser.parse_args().calls
    if calls < 1000:
        parser.error("--calls must be at least 1000, to see how memory moves")
    with tempfile.TemporaryDirectory() as directory, ServerProcess(Path(directory)) as server:
        failures = run_soak(server, calls)
    print(*failures[:MAX_FAILURES], f"Failed: {len(failures)} faults" if failures else "Passed", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
