"""Times an implementation, warm, in a process of its own: no other's threads spin beside it."""

import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from benchmarks.case import SelfTimedResult
from benchmarks.instruction_sets import get_blas_kernels

_IMPORT_SECONDS = 15  # a first run that also imported its library must be this much slower to be used


@dataclass(frozen=True)
class Timing:
    answer: Any
    seconds: float  # the median of the warm runs
    megabytes: float  # the peak increase in the process's resident memory
    blas_kernels: tuple[str, ...] = ()  # of the OpenBLAS libraries that the process has loaded


def read_memory_megabytes(field, process="self"):
    """A figure of Linux's for a process's memory, in megabytes."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def reset_peak_memory(process="self"):
    """Returns the memory in use now."""
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return read_memory_megabytes("VmRSS", process)


def time_once(call):
    before, start = reset_peak_memory(), time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    if isinstance(answer, SelfTimedResult):
        answer, seconds = answer.answer, answer.seconds
    return Timing(answer, seconds, read_memory_megabytes("VmHWM") - before)


def _time_warm_calls(packed, budget, slow):
    call = cloudpickle.loads(packed)()
    imported, first = len(sys.modules), time_once(call)
    if first.seconds > slow + _IMPORT_SECONDS * (len(sys.modules) > imported):
        return replace(first, blas_kernels=get_blas_kernels())
    seconds, megabytes, start = [], 0.0, time.perf_counter()
    while time.perf_counter() - start < budget or (len(seconds) < 3 and sum(seconds) < 4 * budget):
        run = time_once(call)
        seconds.append(run.seconds)
        megabytes = max(megabytes, run.megabytes)
    return Timing(run.answer, statistics.median(seconds), megabytes, get_blas_kernels())


class TimedProcess(ProcessPoolExecutor):
    def __init__(self):
        super().__init__(1, multiprocessing.get_context("spawn"))

    def time_calls(self, prepare, budget=1.0, slow=float("inf")):
        """`prepare()` runs untimed and returns the call, which is repeated for about `budget` seconds.

        A first run of more than `slow` seconds is used as it is, as warming it up would change little.
        """
        return self.submit(_time_warm_calls, cloudpickle.dumps(prepare), budget, slow).result()


def time_in_new_process(prepare, **options):
    """In a new process."""
    with TimedProcess() as implementation:
        return implementation.time_calls(prepare, **options)
