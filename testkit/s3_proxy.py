"""An HTTP proxy on loopback that injects faults between Covey and a local S3 server."""

import http.client
import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from testkit.minio import create_s3_env

DROP_RESPONSE = "drop"  # an interceptor's result: forward the request, then close the connection


class Request(NamedTuple):
    method: str
    path: str  # with the query


class ErrorResponse(NamedTuple):
    """An interceptor's result: respond with this S3 error, and do not forward the request."""

    status: int
    code: str
    is_forwarded: bool = False  # forward the request, and replace only its response


class _ProxyServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients disconnect during injected faults, which is not an error."""


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for `Expect: 100-continue`
    disable_nagle_algorithm = True

    def handle_s3_request(self):
        proxy, self.close_connection = self.server.proxy, True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path)
        fault = proxy.find_fault(request)
        if not isinstance(fault, ErrorResponse) or fault.is_forwarded:
            status, headers, body = self._forward_request(proxy.upstream_port, body)
        if fault == DROP_RESPONSE:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        if fault:
            status, body = fault.status, f"<Error><Code>{fault.code}</Code></Error>".encode()
            headers = {}
        if self.command != "HEAD" or fault:
            headers["content-length"] = len(body)
        self.send_response_only(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_s3_request

    def _forward_request(self, port, body):
        """The Host header is forwarded unchanged, because the signature covers it."""
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as upstream:
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            response = upstream.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return response.status, headers, response.read()


class InterceptingServer:
    """An HTTP server, `_server`, that passes each request to interceptors, which may inject a fault."""

    _interceptors = ()

    @contextmanager
    def intercept_requests(self, interceptor):
        """Call `interceptor` with each request in the block. A true result is the fault to inject."""
        previous = self._interceptors
        self._interceptors = (*previous, interceptor)
        try:
            yield
        finally:
            self._interceptors = previous

    def find_fault(self, request):
        return next(filter(None, (interceptor(request) for interceptor in self._interceptors)), None)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class S3Proxy(InterceptingServer):
    """Forwards requests to `upstream_port`, one for each connection.

    A fault is an `ErrorResponse` or `DROP_RESPONSE`.
    """

    def __init__(self, upstream_port):
        self.upstream_port, self.port = upstream_port, 0
        self._start_server()

    def create_env(self, **keys):
        return create_s3_env(self.port, **keys)

    @contextmanager
    def hang_requests(self):
        """Accept requests, but respond only after the block. Yield the list of those that have arrived."""
        requests, released = [], threading.Event()

        def hang_request(request):
            requests.append(request)
            released.wait()

        try:
            with self.intercept_requests(hang_request):
                yield requests
        finally:
            released.set()

    @contextmanager
    def refuse_connections(self):
        self.close()
        with socket.socket() as placeholder:  # bound but not listening: it reserves the port
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind(("127.0.0.1", self.port))
            try:
                yield
            finally:
                self._start_server()

    def _start_server(self):
        self._server = _ProxyServer(("127.0.0.1", self.port), _ProxyHandler)
        self._server.proxy, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
