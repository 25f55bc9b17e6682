"""The image's health check."""

import json
import os
import socket
import subprocess
import sys

import pytest

from covey_service.rpc.metrics import ServerMetrics
from covey_service.rpc.probes import start_probe_server
from tests.deploy.pods import get_docker_instruction
from tests.deploy.programs import find_free_port


@pytest.mark.parametrize(("host", "wildcard"), [("127.0.0.1", "0.0.0.0"), ("[::1]", "[::]")])
def test_health_check_follows_readiness_and_ignores_proxy(host, wildcard):
    if "::" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback address")
    metrics = ServerMetrics()
    command = json.loads(get_docker_instruction("HEALTHCHECK").partition("CMD")[2])
    with start_probe_server(f"{host}:0", metrics) as server:
        env = os.environ | {
            "COVEY_METRICS_LISTEN": f"{wildcard}:{server.server_port}",
            "http_proxy": f"http://127.0.0.1:{find_free_port()}",
            "no_proxy": "",
        }
        for is_ready in (False, True):
            metrics.is_ready = is_ready
            result = subprocess.run([sys.executable, *command[1:]], env=env, capture_output=True, text=True)
            assert (result.returncode, result.stderr) == (int(not is_ready), "")
        server.shutdown()
