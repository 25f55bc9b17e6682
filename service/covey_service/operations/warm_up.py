"""Compiles every kernel, or loads it from the cache, so that no request has to."""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterable

from covey_service.models.engine_factory import ENGINES
from covey_service.runtime.compile_events import on_first_compile
from covey_service.runtime.execution import ExecutionContext

# Engine classes and modules, each with a `warm_up(execution)`.
_TARGETS = (
    *ENGINES.values(),
    "covey_service.evaluation.scores",
    "covey_service.evaluation.subspace",
    "covey_service.models.training_summary",
    "covey_service.preprocessing.cell_validation",
    "covey_service.preprocessing.profile",
    "covey_service.preprocessing.ranges",
)


def _warm_up_targets(targets: Iterable[str]) -> None:
    for target in targets:
        pkgutil.resolve_name(target).warm_up(ExecutionContext())


def warm_up_kernels(uses_helper_process: bool) -> None:
    """A process compiles on one core, so a helper process can fill the cache in reverse order meanwhile."""
    helpers: list[subprocess.Popen[bytes]] = []

    def start_helper() -> None:
        if uses_helper_process:
            command = [sys.executable, "-P", "-m", __name__]
            helpers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL))

    try:
        with on_first_compile(start_helper):
            _warm_up_targets(_TARGETS)
    finally:
        for helper in helpers:
            helper.kill()
            helper.communicate()


if __name__ == "__main__":
    threading.Thread(target=_warm_up_targets, args=[reversed(_TARGETS)], daemon=True).start()
    sys.stdin.read()  # returns when the server exits, for any reason
    os._exit(0)
