"""Fixtures that all tests share."""

import pytest

import covey
from covey_service.runtime.execution import ExecutionContext
from testkit.servers import ServerProcess


@pytest.fixture(autouse=True)
def isolated_store(tmp_path, monkeypatch):
    """Keep every test out of the user's default store."""
    monkeypatch.setenv("COVEY_STORE", str(tmp_path / "default-store"))


@pytest.fixture
def execution():
    return ExecutionContext()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server with default settings, which tests share."""
    with ServerProcess(tmp_path_factory.mktemp("server")) as process:
        yield process


@pytest.fixture
def local():
    with covey.Client.local() as client:
        yield client


@pytest.fixture(params=["local", "remote"])
def client(request):
    """Runs a test in this process, and again over gRPC."""
    if request.param == "local":
        yield request.getfixturevalue("local")
    else:
        with request.getfixturevalue("server").create_client() as remote:
            yield remote
