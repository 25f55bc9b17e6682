"""A shared two-worker Dask cluster, and a server that uses it."""

import pytest

from testkit.dask_cluster import DaskProcesses, wait_for_threads
from testkit.servers import ServerProcess


@pytest.fixture(scope="session")
def dask(tmp_path_factory):
    # A short interval makes the active memory manager drop unpinned replicas even during a short search.
    env = {"DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__INTERVAL": "20ms"}
    with DaskProcesses(tmp_path_factory.mktemp("dask"), env=env) as cluster:
        cluster.add_workers(2, memory="1GB")
        yield cluster


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("data_root")


@pytest.fixture(scope="session")
def dask_server(tmp_path_factory, dask, data_root):
    """A server that sends even small work to the cluster."""
    flags = ["--scheduler", dask.address, "--data-roots", data_root / "{namespace}", "--log-level", "debug"]
    with ServerProcess(
        tmp_path_factory.mktemp("dask_server"), *flags, env={"COVEY_LOCAL_SECONDS": "0"}
    ) as server:
        yield server


@pytest.fixture
def remote(dask_server):
    wait_for_threads(dask_server, 2)
    with dask_server.create_client(retries=0) as client:
        yield client


@pytest.fixture
def directory(data_root, tmp_path):
    """A new directory under the server's `--data-roots`."""
    path = data_root / "default" / tmp_path.name
    path.mkdir(parents=True)
    return path
