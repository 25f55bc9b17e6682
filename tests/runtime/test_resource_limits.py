"""The CPU and memory limits of cgroup v1 and v2, read from a mock file tree."""

import os

import psutil
import pytest

from covey_service.runtime import resource_limits

CORE_COUNT = 8
V2_MEMBERSHIP = "0::/pods/pod/container\n"
V1_MEMBERSHIP = "5:pids:/other\n4:memory:/pods/pod/container\n1:cpu,cpuacct:/pods/pod/container\n0::/\n"


def make_v2_files(cgroup, core_quota=None, memory_bytes=None):
    quota = int(core_quota * 100_000) if core_quota else "max"
    return {f"{cgroup}/cpu.max": f"{quota} 100000\n", f"{cgroup}/memory.max": memory_bytes or "max"}


def make_v1_files(cgroup, core_quota=None, memory_bytes=None):
    return {
        f"cpu/{cgroup}/cpu.cfs_quota_us": int(core_quota * 100_000) if core_quota else -1,
        f"cpu/{cgroup}/cpu.cfs_period_us": 100_000,
        f"memory/{cgroup}/memory.limit_in_bytes": memory_bytes or 2**63 - 4096,
    }


@pytest.fixture
def detect_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORE_COUNT), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: CORE_COUNT)

    def detect(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        paths = tmp_path, tmp_path / "membership"
        return resource_limits.get_core_count(*paths), resource_limits.get_memory_limit(*paths)

    return detect


@pytest.mark.parametrize(
    ("membership", "make_files"),
    [(V2_MEMBERSHIP, make_v2_files), (V1_MEMBERSHIP, make_v1_files)],
    ids=["v2", "v1"],
)
class TestCgroupLimits:
    @pytest.mark.parametrize("limited_cgroup", [".", "pods", "pods/pod", "pods/pod/container"])
    def test_lowest_limit_among_ancestors_applies(
        self, detect_limits, membership, make_files, limited_cgroup
    ):
        files = make_files("pods/pod/container", 4, 1 << 30) | make_files("pods/pod") | make_files("pods")
        files |= make_files("pods/sibling", 1, 1 << 20) | make_files(limited_cgroup, 1.5, 1 << 29)
        assert detect_limits(membership, files) == (2, 1 << 29)

    def test_cgroup_mounted_as_the_root_applies(self, detect_limits, membership, make_files):
        assert detect_limits(membership, make_files(".", 0.5, 1 << 30)) == (1, 1 << 30)

    def test_unlimited_cgroup_uses_machine_limits(self, detect_limits, membership, make_files):
        files = make_files(".") | make_files("pods/pod/container")
        assert detect_limits(membership, files) == (CORE_COUNT, psutil.virtual_memory().total)
