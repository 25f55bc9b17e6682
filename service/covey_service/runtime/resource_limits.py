"""The cores and memory that this process may use, including the limits of its cgroup and of each ancestor."""

import math
import os
import sys
from pathlib import Path, PurePosixPath

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _list_cgroups(controller: str, cgroup_root: Path, membership_file: Path) -> list[Path]:
    """Return the directories of this process's cgroup and its ancestors, in v2 and in v1's `controller`.

    Some do not exist: a container without a cgroup namespace mounts its own cgroup as the root.
    """
    directories = []
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = cgroup_root / controller if controllers else cgroup_root
            relative_path = PurePosixPath(path.lstrip("/"))
            directories += [mount / ancestor for ancestor in (relative_path, *relative_path.parents)]
    return directories


def _read_limits(cgroup: Path, *file_names: str) -> list[int]:
    """Return the non-negative integers in the named files that are readable. "max" and -1 mean no limit."""
    paths = [cgroup / name for name in file_names]
    tokens = [token for path in paths if os.access(path, os.R_OK) for token in path.read_text().split()]
    return [int(token) for token in tokens if token.isdigit()]


def get_core_count(cgroup_root: Path = _CGROUP_ROOT, membership_file: Path = _MEMBERSHIP_FILE) -> int:
    """Return the cores in the affinity mask, capped by each CPU quota (rounded up) of cgroup v2 or v1."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for cgroup in _list_cgroups("cpu", cgroup_root, membership_file):
        match _read_limits(cgroup, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_memory_limit(cgroup_root: Path = _CGROUP_ROOT, membership_file: Path = _MEMBERSHIP_FILE) -> int:
    """Return the physical memory in bytes, capped by each limit of cgroup v2 or v1."""
    limits = [
        limit
        for cgroup in _list_cgroups("memory", cgroup_root, membership_file)
        for limit in _read_limits(cgroup, "memory.max", "memory.limit_in_bytes")
    ]
    return min([int(psutil.virtual_memory().total), *limits])
