"""moto's S3 on loopback, with fault injection: outages, error responses and blocked requests."""

import logging
import re
import secrets
import threading
from contextlib import contextmanager
from typing import NamedTuple

from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client

from testkit.minio import create_s3_env
from testkit.s3_proxy import InterceptingServer


class Request(NamedTuple):
    access_key: str
    method: str
    path: str


class MockS3(InterceptingServer):
    """An S3 server with one bucket. A fault is an HTTP status line."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.bucket = f"covey-{secrets.token_hex(4)}"
        self.url = f"s3://{self.bucket}/store"
        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()  # moto's conditional writes are atomic only if serialized
        self._port = 0
        self._start_server()
        assert self._send_request("PUT", "").status_code == 200

    def create_env(self, access_key="test"):
        return create_s3_env(self._port, access_key)

    def list_keys(self, substring=""):
        """Return the store's keys that contain `substring`."""
        keys = re.findall(r"<Key>store/(.*?)</Key>", self._send_request("GET", "?list-type=2").text)
        return [key for key in keys if substring in key]

    def _send_request(self, method, query):
        headers = {"Authorization": "AWS4-HMAC-SHA256 Credential=test/20200101/us-east-1/s3/aws4_request"}
        with self._lock:
            return Client(self._moto).open(f"/{self.bucket}{query}", method=method, headers=headers)

    def _handle_request(self, environ, start_response):
        access_key = re.search(r"Credential=([^/]+)", environ["HTTP_AUTHORIZATION"])[1]
        request = Request(access_key, environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if status := self.find_fault(request):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(status, [("Content-Length", "0")])
            return []
        with self._lock:
            return list(self._moto(environ, start_response))

    def _start_server(self):
        self._server = make_server("127.0.0.1", self._port, self._handle_request, threaded=True)
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @contextmanager
    def block_requests(self, access_key, method, substring):
        """Block matching requests until the context exits. Yield an event that is set when one arrives."""
        arrived, released = threading.Event(), threading.Event()

        def block_request(request):
            if (request.access_key, request.method) == (access_key, method) and substring in request.path:
                arrived.set()
                released.wait()

        try:
            with self.intercept_requests(block_request):
                yield arrived
        finally:
            released.set()

    @contextmanager
    def simulate_outage(self):
        self.close()
        try:
            yield
        finally:
            self._start_server()
