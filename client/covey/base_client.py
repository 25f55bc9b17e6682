"""The client's connection, and the path that every call takes."""

import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from google.protobuf.message import Message
from prometheus_client import REGISTRY, CollectorRegistry, Histogram

from covey.errors import CoveyError, FailedPrecondition
from covey.latency import get_latency_histogram
from covey.results.stored import Progress, ProgressCallback
from covey.transport.envelope import Envelope
from covey.transport.methods import (
    CancellationToken,
    ClientCall,
    DynamicMessage,
    Transport,
    get_algorithm_label,
)
from covey.transport.tls import Tls

DEFAULT_ADDRESS = "127.0.0.1:50051"

# AsyncClient sets this around a call, so that cancelling its task stops the work.
current_cancellation: ContextVar[CancellationToken | None] = ContextVar("cancellation", default=None)


class BaseClient:
    """Owns the transport and the latency metric."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        allow_plaintext_token: bool = False,
        timeout: float | None = None,
        retries: int = 5,
        registry: CollectorRegistry = REGISTRY,
    ) -> None:
        """Connect to the server at `address`, which is HOST:PORT.

        `token` is a bearer token; beyond loopback it needs `tls` or `allow_plaintext_token`. `timeout` is the
        default limit on a call, in seconds. A call that fails with UNAVAILABLE is repeated up to `retries`
        times, with backoff. Latency is recorded in the Prometheus `registry`.
        """
        from covey.transport.remote import RemoteTransport  # local mode does not import gRPC

        tls_files = Tls() if tls is True else tls or None
        transport = RemoteTransport(address, token, tls_files, allow_plaintext_token, retries)
        self._attach_transport(transport, timeout, registry)

    @classmethod
    def local(
        cls,
        *,
        store: str | os.PathLike[str] | None = None,
        keep_versions: int | None = None,
        timeout: float | None = None,
        registry: CollectorRegistry = REGISTRY,
    ) -> Self:
        """Run the server's operations in this process. Only named models are written to `store`.

        With `keep_versions`, storing a model deletes all but that many of the newest versions of its name.
        """
        try:
            from covey_service.rpc.local import LocalTransport
        except ModuleNotFoundError as error:
            if error.name != "covey_service":
                raise
            raise FailedPrecondition("local mode needs the whole of Covey; this is the SDK alone") from None
        client = cls.__new__(cls)
        client._attach_transport(LocalTransport(store, keep_versions), timeout, registry)
        return client

    def _attach_transport(
        self, transport: Transport, timeout: float | None, registry: CollectorRegistry
    ) -> None:
        self._transport: Transport | None = transport
        self._default_timeout = timeout
        self._latency = get_latency_histogram(registry)
        self._latency_series: dict[tuple[str, str, str], Histogram] = {}  # `labels` is slow

    def close(self) -> None:
        """Release the connection. Later calls raise `FailedPrecondition`."""
        transport, self._transport = self._transport, None
        if transport:
            transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_transport(self) -> Transport:
        if self._transport is None:
            raise FailedPrecondition("the client is closed")
        return self._transport

    def _send_request(
        self,
        request: Envelope[Message],
        timeout: float | None = None,
        progress: ProgressCallback = None,
        intercept: Callable[[Envelope[DynamicMessage]], bool] | None = None,
    ) -> list[Envelope[DynamicMessage]]:
        """Call the method that the request's type names, and return its responses."""
        transport = self._get_transport()
        method = type(request.message).__name__.removesuffix("Request")
        timeout = self._default_timeout if timeout is None else timeout
        call = ClientCall(method, request, timeout, None, intercept, current_cancellation.get())
        if progress:
            call.on_progress = lambda message: progress(Progress.from_message(message))
        status, start_time = "CANCELLED", time.perf_counter()
        try:
            responses = transport.send(call)
            status = "OK"
            return responses
        except CoveyError as error:
            status = error.code
            raise
        finally:
            labels = (method, get_algorithm_label(request.message), status)
            if labels not in self._latency_series:
                self._latency_series[labels] = self._latency.labels(*labels)
            self._latency_series[labels].observe(time.perf_counter() - start_time)
