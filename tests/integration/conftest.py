"""Real components that the integration tests share."""

import os

import pytest

from testkit.minio import MinioServer
from testkit.s3_proxy import S3Proxy
from testkit.seaweedfs import SeaweedServer


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with MinioServer(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(request, tmp_path_factory):
    """MinIO, or SeaweedFS if COVEY_TEST_S3 is "seaweedfs"."""
    if os.environ.get("COVEY_TEST_S3") == "seaweedfs":
        with SeaweedServer(tmp_path_factory.mktemp("seaweedfs")) as server:
            yield server
    else:
        yield request.getfixturevalue("minio")


@pytest.fixture
def s3_proxy(s3_server, monkeypatch):
    """A fault-injecting proxy of `s3_server`, set as the S3 endpoint of this process and its children."""
    with S3Proxy(s3_server.port) as proxy:
        for name, value in proxy.create_env().items():
            monkeypatch.setenv(name, value)
        yield proxy
