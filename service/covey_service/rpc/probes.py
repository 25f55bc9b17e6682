"""Metrics and probes over plain HTTP: Kubernetes' own gRPC probes do not support TLS."""

import socket
import threading
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from covey.errors import FailedPrecondition
from covey_service.rpc.metrics import ServerMetrics


def start_probe_server(address: str, metrics: ServerMetrics) -> ThreadingHTTPServer:
    """Serve /metrics, /healthz and /readyz at `address` (HOST:PORT) from a daemon thread."""
    host, _, port = address.rpartition(":")

    class ProbeHandler(MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
                return
            statuses = {"/healthz": 200, "/readyz": 200 if metrics.is_ready else 503}
            self.send_response(statuses.get(path, 404))
            self.end_headers()

    class ProbeServer(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            pass  # a scraper that disconnects would put a traceback in the log

    try:
        server = ProbeServer((host.strip("[]"), int(port)), ProbeHandler)
    except OSError as error:
        raise FailedPrecondition(f"cannot listen on {address} (--metrics-listen): {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="covey-http", daemon=True).start()
    return server
