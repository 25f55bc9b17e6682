"""A container's health check: run as a module, it exits with 0 if the server is ready."""

import os
import sys
from http.client import HTTPConnection  # unlike urllib, it ignores http_proxy

_LOOPBACK_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # by wildcard address

if __name__ == "__main__":
    host, _, port = os.environ["COVEY_METRICS_LISTEN"].rpartition(":")
    host = host.strip("[]")
    connection = HTTPConnection(_LOOPBACK_HOSTS.get(host, host), int(port), timeout=5)
    connection.request("GET", "/readyz")
    sys.exit(connection.getresponse().status != 200)
