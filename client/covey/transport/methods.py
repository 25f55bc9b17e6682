"""The service's RPC methods, read from its descriptors, and the interface of a transport."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from covey.errors import CoveyError
from covey.transport.envelope import Envelope
from covey.v1 import service_pb2
from covey.v1.fit_pb2 import FitRequest
from covey.v1.progress_pb2 import Progress
from covey.v1.search_pb2 import SearchSubspacesRequest
from covey.v1.sweep_pb2 import SweepRequest

# A message, or its class, that is chosen from a descriptor at run time.
DynamicMessage = Any


@dataclass(frozen=True)
class RpcMethod:
    """One method of a service, with its request and response classes."""

    service: str
    name: str
    request: type[DynamicMessage]
    response: type[DynamicMessage]
    streams_requests: bool
    streams_responses: bool
    takes_request_id: bool
    can_answer_packed: bool  # its single response can hold packed arrays

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"

    @cached_property
    def streaming_variant(self) -> "RpcMethod | None":
        """The bidirectional streaming method that does the same at any size, if there is one."""
        return METHODS.get(f"{self.name}Stream")


METHODS = {
    method.name: RpcMethod(
        service.full_name,
        method.name,
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
        method.client_streaming,
        method.server_streaming,
        "request_id" in method.input_type.fields_by_name,
        "packed" in method.input_type.fields_by_name and not method.server_streaming,
    )
    for service in service_pb2.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@dataclass
class CancellationToken:
    """Lets another thread stop a call."""

    is_cancelled: bool = False
    _callbacks: list[Callable[[], object]] = field(default_factory=list)

    def cancel(self) -> None:
        self.is_cancelled = True
        for callback in self._callbacks:
            callback()

    def attach(self, callback: Callable[[], object]) -> None:
        """Call `callback` on cancellation, or at once if that has happened."""
        self._callbacks.append(callback)
        if self.is_cancelled:
            callback()


@dataclass(slots=True)
class ClientCall:
    """One call, as the SDK passes it to a transport. The callbacks run in the calling thread."""

    method: str
    request: Envelope[DynamicMessage]
    timeout: float | None = None  # seconds
    on_progress: Callable[[Progress], object] | None = None
    # Receives each response as it arrives, and returns True to consume it.
    intercept: Callable[[Envelope[DynamicMessage]], bool] | None = None
    cancellation: CancellationToken | None = None


ResultCallback = Callable[[Envelope[DynamicMessage] | CoveyError], None]


class TransportSession(Protocol):
    """Carries many Predict requests."""

    def submit(self, request: Envelope[DynamicMessage], on_result: ResultCallback, /) -> None:
        """Call `on_result` once, now or from another thread, unless this raises a `CoveyError`."""

    def close(self) -> None:
        """Fail the requests that have no result with `Cancelled`."""


class Transport(Protocol):
    """Carries calls to a server, or to the service in this process."""

    def send(self, call: ClientCall, /) -> list[Envelope[DynamicMessage]]:
        """Return the responses that `call.intercept` did not consume, or raise a `CoveyError`."""

    def open_session(self) -> TransportSession: ...

    def close(self) -> None: ...


def get_algorithm_label(request: Message) -> str:
    """Return the `algorithm` label of a request's metrics, or "" if the request names no algorithm."""
    if isinstance(request, SearchSubspacesRequest):
        return request.method.WhichOneof("kind") or "auto"
    if isinstance(request, FitRequest):
        start = request.WhichOneof("start")
        if start == "algorithm":
            return request.algorithm.WhichOneof("kind") or ""
        return {"update": "cobweb", "refit": ""}.get(start or "", "auto_cluster")
    if isinstance(request, SweepRequest) and request.configurations:
        return request.configurations[0].WhichOneof("kind") or ""
    return ""
