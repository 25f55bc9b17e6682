"""A real MinIO server on loopback, from conda-forge's `minio-server`."""

import os
import secrets
import shutil
import socket
import subprocess
import urllib.request
from abc import ABC, abstractmethod
from contextlib import suppress

import botocore.session
from botocore.config import Config

from testkit.servers import wait_until

ACCESS_KEY, SECRET_KEY = "covey-test", "covey-dummy-secret"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def create_s3_env(port, access_key=ACCESS_KEY, secret_key=SECRET_KEY):
    """Return environment variables with static dummy keys, so that no client searches for credentials."""
    endpoint = f"http://127.0.0.1:{port}"
    return {
        "AWS_ENDPOINT": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": access_key,
        "AWS_SECRET_ACCESS_KEY": secret_key,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


class S3Server(ABC):
    """An S3 server process with one bucket, and its data in `directory`."""

    bucket = "covey"

    def __init__(self, directory):
        self.port, self.log = find_free_port(), directory / "server.log"
        command, env = self._build_command(directory)
        assert shutil.which(command[0]), f"{command[0]} is not on PATH: see docs/store.md"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=directory,
                env=os.environ | env | {"HOME": str(directory)},
            )
        try:
            wait_until(self._is_ready, 60)
        except BaseException:
            self.kill()
            raise

    @abstractmethod
    def _build_command(self, directory):
        """Prepare `directory`, and return the server's command line and environment variables."""

    @abstractmethod
    def _is_serving(self):
        """Return whether the bucket accepts requests."""

    def create_url(self):
        """Return a value for `--store`: a new, empty prefix of the bucket."""
        return f"s3://{self.bucket}/{secrets.token_hex(4)}"

    def create_env(self, **keys):
        return create_s3_env(self.port, **keys)

    def create_s3_client(self):
        return botocore.session.get_session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return self._is_serving()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class MinioServer(S3Server):
    def _build_command(self, directory):
        (directory / "data" / self.bucket).mkdir(parents=True)
        env = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        return ["minio", "server", str(directory / "data"), "--address", f"127.0.0.1:{self.port}"], env

    def _is_serving(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://127.0.0.1:{self.port}/minio/health/cluster", timeout=5):
            return True
        return False
