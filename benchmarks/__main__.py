"""python -m benchmarks [PREFIX ...]: times the rows beside their peers, and checks the answers."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from benchmarks import cases
from benchmarks.instruction_sets import (
    describe_kernels,
    find_mismatched_kernels,
    get_blas_kernels,
    get_covey_instruction_set,
)
from benchmarks.timing import time_in_new_process
from testkit.servers import ServerProcess

_COLUMNS = (
    *("Row", "Covey, s", "MB", "Fastest peer", "s", "MB", "Target", "Ratio", "Over gRPC"),
    *("Peers' BLAS", "Other peers, s"),
)
_SLOW_PEER = 5.0
_REMOTE_FROM, _REMOTE_TARGET = 1.0, 2  # a peer of over a second must be beaten through a server too


def create_covey_call(case, address=None):
    import covey

    return partial(
        case.workload.covey, covey.Client(address) if address else covey.Client.local(), case.data()
    )


def create_peer_call(case, name):
    return partial(case.workload.peers[name], case.data())


def format_speedup(ratio, target):
    return f"{ratio:.1f}x" if ratio >= target else f"**{ratio:.2f}x, missed**"


def time_peers(case, peer_prefixes):
    """Return the timings of the peers that `peer_prefixes` select, fastest first."""
    timings = {
        name: time_in_new_process(partial(create_peer_call, case, name), slow=_SLOW_PEER)
        for name in case.workload.peers
        if name.startswith(tuple(peer_prefixes))
    }
    return sorted(timings.items(), key=lambda entry: entry[1].seconds)


def run_case(case, peer_prefixes, server):
    """Print the row's line, and return whether it met its targets in a fair comparison."""
    data = case.data()
    covey_timing = time_in_new_process(partial(create_covey_call, case))
    cells = [case.name, f"{covey_timing.seconds:.3g}", f"{covey_timing.megabytes:.0f}"]
    if peers := time_peers(case, peer_prefixes):
        (name, best), *other_peers = peers
        for _, peer in peers:
            case.workload.check(data, covey_timing.answer, peer.answer)
        cells += [name, f"{best.seconds:.3g}", f"{best.megabytes:.0f}", f"{case.target:g}x"]
        cells += [format_speedup(best.seconds / covey_timing.seconds, case.target), ""]
        if server and best.seconds > _REMOTE_FROM:
            remote = time_in_new_process(partial(create_covey_call, case, server.address))
            case.workload.check(data, remote.answer, best.answer)
            cells[-1] = format_speedup(best.seconds / remote.seconds, _REMOTE_TARGET)
        kernels = sorted({kernel for _, peer in peers for kernel in peer.blas_kernels})
        cells.append(
            describe_kernels(kernels) + (" **mismatched**" if find_mismatched_kernels(kernels) else "")
        )
        cells.append("; ".join(f"{name} {peer.seconds:.3g}" for name, peer in other_peers))
    print(f"| {' | '.join(cells)} |", flush=True)
    return not any("**" in cell for cell in cells)


def run_case_or_report(case, peer_prefixes, server):
    try:
        return run_case(case, peer_prefixes, server)
    except pytest.skip.Exception as reason:
        print(f"| {case.name} | Skipped: {reason} |", flush=True)
        return True
    except AssertionError:
        print(f"| {case.name} | **The answers differ.** |", flush=True)
        traceback.print_exc()
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--alone", action="store_true", help="time Covey without its peers or a server")
    parser.add_argument("--local", action="store_true", help="omit the timing through a server")
    parser.add_argument("--peer", action="append", help="time only the peers with this prefix; repeatable")
    arguments = parser.parse_args()
    peer_prefixes = [] if arguments.alone else arguments.peer or [""]
    names = (f"{cases.__name__}.{module.name}" for module in pkgutil.iter_modules(cases.__path__))
    all_cases = (case for name in names for case in importlib.import_module(name).CASES)
    selected_cases = [case for case in all_cases if case.name.startswith(tuple(arguments.prefixes))]
    if not selected_cases:
        parser.error("no row starts with that")
    kernels = get_blas_kernels()
    summary = f"Covey uses {get_covey_instruction_set()}, and NumPy's BLAS uses {describe_kernels(kernels)}"
    if peer_prefixes and find_mismatched_kernels(kernels):
        parser.error(f"{summary}; unset OPENBLAS_CORETYPE and NUMBA_CPU_FEATURES, or set both to match")
    print(f"{summary}. Peers with their own kernels, such as intelex, select them from the CPU.\n")
    print(f"| {' | '.join(_COLUMNS)} |\n" + "|---" * len(_COLUMNS) + "|")
    with (
        tempfile.TemporaryDirectory() as directory,
        nullcontext() if arguments.alone or arguments.local else ServerProcess(Path(directory)) as server,
    ):
        targets_met = [run_case_or_report(case, peer_prefixes, server) for case in selected_cases]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
