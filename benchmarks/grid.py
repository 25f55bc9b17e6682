"""python -m benchmarks.grid [PATTERN ...]: every algorithm, on inputs that it was not tuned to.

No case should be slower than the fastest peer, through any interface. A server is allowed the time that
bare grpcio takes to carry the call's arrays both ways, and the command line is compared with a whole peer
process that reads the same file.
A pattern such as 'kmeans*/20k-*' picks cases.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import cloudpickle
import grpc
import numpy as np
import pandas as pd

import covey
from benchmarks import bare_grpc
from benchmarks.subjects import SUBJECTS, K
from benchmarks.timing import TimedProcess, time_once
from covey.transport.envelope import iter_slotted_arrays
from testkit import generators, public_data
from testkit.servers import COVEY_EXECUTABLE, ServerProcess

_BUDGET, _SLOW_PEER = 0.1, 1.0
_SIZES = {"200": 200, "20k": 20_000, "1M": 1_000_000}
_SHAPES = {
    "3-f64-separated": (generators.make_separated_blobs, 3, np.float64),
    "3-f32-duplicated": (generators.make_duplicated_rows, 3, np.float32),
    "40-f64-structureless": (generators.make_uniform_noise, 40, np.float64),
    "40-f32-separated": (generators.make_separated_blobs, 40, np.float32),
}
_COMMAND_SHAPE = "3-f64-separated"
_REAL = {
    "letter": ("large/letter.csv", 20_000, 16),
    "sipu_birch1": ("shapes/sipu_birch1.csv", 100_000, 2),
    "chameleon_t4_8k": ("shapes/chameleon_t4_8k.csv", 8000, 2),
    "mushroom": ("categorical/mushroom.csv", 8124, 22),
}
_PEER_PROCESS = """import pickle, sys, numpy, pandas
pickle.load(sys.stdin.buffer)(numpy.ascontiguousarray(pandas.read_csv(sys.argv[1])))"""


def load_real_table(file):
    table = public_data.load_frame(file)[0]
    if file.startswith("categorical"):
        table = table.apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])
    return table.to_numpy(float).copy(order="C")


def iter_tables():
    """Each input's name, rows, columns and maker."""
    for size, rows in _SIZES.items():
        for shape, (make, columns, dtype) in _SHAPES.items():
            yield f"{size}-{shape}", rows, columns, partial(make, rows, columns, K, dtype)
    for name, (file, rows, columns) in _REAL.items():
        if (public_data.DATA_DIRECTORY / file).exists():
            yield name, rows, columns, partial(load_real_table, file)


def create_covey_call(workload, file, address=None):
    client = covey.Client(address) if address else covey.Client.local()
    return partial(workload.covey, client, cloudpickle.loads(file.read_bytes()))


def create_peer_call(peer, file):
    return partial(peer, cloudpickle.loads(file.read_bytes()))


def create_transport_call(address, sent, returned):
    return bare_grpc.create_exchange_call(grpc.insecure_channel(address), sent, returned)


def _count_array_bytes(envelope):
    return sum(envelope.arrays[array.slot].nbytes for array in iter_slotted_arrays(envelope.message))


class RecordingClient(covey.Client):
    """Remembers a job's last call, so that bare grpcio and the command line can be asked for the same."""

    last_fit = None

    def _send_request(self, request, *arguments):
        responses = super()._send_request(request, *arguments)
        self.payload_bytes = _count_array_bytes(request), sum(map(_count_array_bytes, responses))
        return responses

    def fit(self, data, algorithm, **options):
        self.last_fit = algorithm, super().fit(data, algorithm, **options)
        return self.last_fit[1]


def measure_command_speedup(last_fit, data, peer, directory):
    if last_fit is None or not isinstance(data, np.ndarray) or "centers" in last_fit[0].fields():
        return None
    algorithm, model = last_fit
    file = directory / "table.csv"
    pd.DataFrame(data).add_prefix("x").to_csv(file, index=False)
    fields = {"algorithm": algorithm.kind, "scale": "none"} | algorithm.fields()
    flags = [f"--{name}={value}".replace("_", "-") for name, value in fields.items() if value is not None]
    run = partial(subprocess.run, check=True, capture_output=True)
    if len(data) <= _SIZES["200"]:
        assert (
            json.loads(run([COVEY_EXECUTABLE, "fit", file, "--json", *flags]).stdout)["labels"]
            == model.labels.tolist()
        )
    calls = (
        partial(run, [sys.executable, "-c", _PEER_PROCESS, file], input=cloudpickle.dumps(peer)),
        partial(run, [COVEY_EXECUTABLE, "fit", file, *flags]),
    )
    peer_result, ours = (time_once(call).seconds for call in calls)
    if peer_result < 1.2 * ours:  # too close for one run of each to tell
        peer_result, ours = (np.median([time_once(call).seconds for _ in range(3)]) for call in calls)
    return peer_result / ours


def is_same_result(workload, data, ours, peer_result):
    try:
        workload.check(data, ours.answer, peer_result.answer)
    except AssertionError:
        return False
    return True


def run_case(name, subject, values, timed_processes, server, bare_address, directory):
    """Prints the case's line, and returns whether Covey was the fastest."""
    workload, data, file = subject.workload(values), subject.prepare(values), directory / "input.pickle"
    file.write_bytes(cloudpickle.dumps(data))
    with RecordingClient.local() as recorder:
        subject.workload(values).covey(recorder, data)  # a new workload, since a job may keep its model
    local, remote, transport = (
        timed_processes["covey"].time_calls(call, _BUDGET)
        for call in (
            partial(create_covey_call, workload, file),
            partial(create_covey_call, workload, file, server.address),
            partial(create_transport_call, bare_address, *recorder.payload_bytes),
        )
    )
    peers = {}
    for peer_name, peer in workload.peers.items():
        with suppress(ValueError):  # scikit-learn's mixtures reject some float32 tables
            peers[peer_name] = timed_processes[peer_name].time_calls(
                partial(create_peer_call, peer, file), _BUDGET, _SLOW_PEER
            )
    if not peers:
        print(
            f"| {name} | {local.seconds:.3g} | {local.megabytes:.0f} | | All reject it | | | | | |",
            flush=True,
        )
        return True
    peer_name, best = min(peers.items(), key=lambda entry: entry[1].seconds)
    # With any peer: the `dbscan` package is itself inexact from three columns on.
    agrees = any(
        all(is_same_result(workload, data, run, peer) for run in (local, remote)) for peer in peers.values()
    )
    agreement = "yes" if agrees else "**no**"
    ratios = [best.seconds / local.seconds, (best.seconds + transport.seconds) / remote.seconds]
    last_fit = recorder.last_fit if name.endswith(_COMMAND_SHAPE) else None
    ratios.append(measure_command_speedup(last_fit, data, workload.peers[peer_name], directory))
    shown = [
        "" if ratio is None else f"{ratio:.1f}x" if ratio >= 1 else f"**{ratio:.2f}x**" for ratio in ratios
    ]
    cells = [
        name,
        f"{local.seconds:.3g}",
        f"{local.megabytes:.0f}",
        f"{remote.seconds:.3g}",
        peer_name,
        f"{best.seconds:.3g}",
        *shown,
        agreement,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return all(ratio is None or ratio >= 1 for ratio in ratios)


def main(patterns):
    print("| Case | Local, s | MB | Over gRPC, s | Fastest peer | s | Local | gRPC | Command | Agree |")
    print("|---" * 10 + "|")
    timed_processes, met = defaultdict(TimedProcess), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        ServerProcess(Path(scratch)) as server,
        bare_grpc.start_server() as address,
    ):
        for table, rows, columns, make in iter_tables():
            for kind, subject in SUBJECTS.items():
                name = f"{kind}/{table}"
                is_applicable = subject.is_applicable(rows, columns) and (
                    table != "mushroom" or subject.takes_categories
                )
                if is_applicable and any(fnmatch(name, pattern) for pattern in patterns):
                    met.append(
                        run_case(name, subject, make(), timed_processes, server, address, Path(scratch))
                    )
    print(f"\nCovey is the fastest, through every interface, in {sum(met)} of {len(met)} cases.")
    return 0 if met and all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["*"]))
