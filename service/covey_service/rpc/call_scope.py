"""The lifetime of one gRPC call: its caller, reservation, status, metrics and log entry."""

import re
import secrets
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Self

import grpc

from covey.errors import CoveyError, Reason, ResourceExhausted, create_error
from covey.transport.methods import DynamicMessage, RpcMethod, get_algorithm_label
from covey.transport.status import build_status_metadata
from covey_service.operations.context import RequestContext, Reservation
from covey_service.operations.limits import Limits
from covey_service.rpc import logs
from covey_service.rpc.authentication import Authenticator
from covey_service.rpc.metrics import ServerMetrics
from covey_service.rpc.routes import Dispatcher
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.call_gate import CallGate
from covey_service.scheduling.fair_share import SharedResource

# gRPC rejects trailers over 8 KB. They hold the message twice: percent-encoded, which can triple its size,
# and in the status details.
_MAX_MESSAGE_BYTES = 1200
_QUEUED_OPERATIONS = ("Fit", "SearchSubspaces", "Sweep")
_MAX_TIMEOUT_SECONDS = 1e9  # gRPC reports the absence of a deadline as about 9e18 seconds


@dataclass(frozen=True)
class HandlerDependencies:
    dispatcher: Dispatcher
    authenticator: Authenticator
    admission: AdmissionController
    limits: Limits
    streams: SharedResource
    gate: CallGate
    metrics: ServerMetrics
    create_execution: Callable[[], ExecutionContext]
    worker_pool: Executor  # threads for heavy work, one for each possible call
    stall_seconds: float
    session_seconds: float  # the age at which a PredictSession ends
    draining: threading.Event
    logs_every_call: bool
    unpaused: threading.Event = field(default_factory=threading.Event)  # calls wait for it before they start
    stream_lock: threading.Lock = field(default_factory=threading.Lock)


def _sanitize_error(error: Exception, status: str, request_id: str) -> CoveyError:
    """Return the error that the caller receives, with the code `status` and a bounded text."""
    # The error is in a reference cycle, so its frames would hold the table until the next collection.
    traceback.clear_frames(error.__traceback__)
    if not isinstance(error, CoveyError):  # its text may quote the caller's data
        reason = Reason.MEMORY_LIMIT if isinstance(error, MemoryError) else status
        error = CoveyError(f"internal error, logged as {request_id}", reason=reason)
    message = str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    return create_error(
        status, message, reason=error.reason, parameter=error.parameter, row=error.row, column=error.column
    )


class CallScope:
    """A context manager around a handler, and the only place where an error becomes a gRPC status."""

    def __init__(
        self, dependencies: HandlerDependencies, method: RpcMethod, grpc_context: grpc.ServicerContext
    ) -> None:
        self._dependencies, self._method, self._grpc_context = dependencies, method, grpc_context
        self._start_time = time.perf_counter()
        self._holds_stream = False
        self.operation_name = method.name.removesuffix("Stream")
        self.request_message: DynamicMessage = None  # set once it is parsed
        self.context = self._create_context()

    def _create_context(self) -> RequestContext:
        execution = self._dependencies.create_execution()
        if (timeout := self._grpc_context.time_remaining()) < _MAX_TIMEOUT_SECONDS:
            execution.deadline = time.monotonic() + timeout
        return RequestContext("", execution, Reservation(self._dependencies.admission))

    def __enter__(self) -> Self:
        self._dependencies.metrics.active_calls.add(self)
        return self

    def accept_call(self) -> None:
        """Authenticate the caller, wait for its turn, and cancel the work when the RPC terminates."""
        dependencies, context = self._dependencies, self.context
        self._wait_while_paused()
        namespace = dependencies.authenticator.authorize_call(self._grpc_context, self.operation_name)
        context.namespace = context.reservation.claim.namespace = namespace
        if end_turn := dependencies.gate.wait_for_turn(namespace):
            self._call_on_termination(end_turn)
        if self.operation_name in _QUEUED_OPERATIONS:
            dependencies.admission.check_queue(namespace)  # before the table is received or loaded
        if self._method.streams_responses:
            with dependencies.stream_lock:
                if not dependencies.streams.can_acquire(namespace):
                    dependencies.limits.check_stream_count(dependencies.streams.total + 1)
                dependencies.streams.add_usage(namespace, 1)
                self._holds_stream = True
        self._call_on_termination(context.execution.cancel)

    def _wait_while_paused(self) -> None:
        """Leave the call at least half of its remaining time."""
        if not (unpaused := self._dependencies.unpaused).is_set():
            unpaused.wait(min(self._grpc_context.time_remaining() / 2, _MAX_TIMEOUT_SECONDS))

    def _call_on_termination(self, callback: Callable[[], None]) -> None:
        if not self._grpc_context.add_callback(callback):
            callback()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool | None:
        context, metrics = self.context, self._dependencies.metrics
        context.reservation.release_all()
        if self._holds_stream:
            with self._dependencies.stream_lock:
                self._dependencies.streams.add_usage(context.namespace, -1)
        metrics.active_calls.discard(self)
        status = self._get_status_name(error)
        if not context.algorithm_label and self.request_message is not None:
            context.algorithm_label = get_algorithm_label(self.request_message)
        seconds = time.perf_counter() - self._start_time
        metrics.observe_call(self.operation_name, context, status, seconds)
        metrics.observe_work(self.operation_name, context)
        if error is None and self._method.name == "Predict" and not self._dependencies.logs_every_call:
            return None
        request_id = self._get_request_id()
        logs.get_log_function(status)(
            "call",
            request_id=request_id,
            method=self._method.name,
            namespace=context.namespace,
            algorithm=context.algorithm_label,
            status=status,
            seconds=round(seconds, 6),
            **(logs.describe_error(error) if isinstance(error, Exception) else {}),
        )
        if not isinstance(error, Exception):
            return None
        self._report_error(_sanitize_error(error, status, request_id), request_id)
        return True

    def _report_error(self, error: CoveyError, request_id: str) -> None:
        status_metadata = build_status_metadata(error, error.code, str(error))
        self._grpc_context.set_trailing_metadata((("x-request-id", request_id), *status_metadata))
        self._grpc_context.abort(grpc.StatusCode[error.code], str(error))

    def _get_status_name(self, error: BaseException | None) -> str:
        if error is None:
            return "OK"
        if isinstance(error, GeneratorExit | grpc.RpcError) or not self._grpc_context.is_active():
            return "DEADLINE_EXCEEDED" if self._grpc_context.time_remaining() < 0.01 else "CANCELLED"
        if isinstance(error, MemoryError):
            return ResourceExhausted.code
        return error.code if isinstance(error, CoveyError) else "INTERNAL"

    def _get_request_id(self) -> str:
        """Return the caller's header or `request_id` field if it is safe to log, and else a random id."""
        request_id = str(dict(self._grpc_context.invocation_metadata()).get("x-request-id", ""))
        message = self.request_message
        if not request_id and message is not None and "request_id" in message.DESCRIPTOR.fields_by_name:
            request_id = message.request_id
        return request_id if re.fullmatch(r"[\w.-]{1,64}", request_id, re.ASCII) else secrets.token_hex(16)


class MessageScope(CallScope):
    """One request within the stream of `stream_context`. A failure only sets `error`."""

    def __init__(
        self,
        dependencies: HandlerDependencies,
        method: RpcMethod,
        grpc_context: grpc.ServicerContext,
        stream_context: RequestContext,
    ) -> None:
        self._stream_context = stream_context
        self._end_turn: Callable[[], None] | None = None
        self.error: CoveyError | None = None
        super().__init__(dependencies, method, grpc_context)

    def _create_context(self) -> RequestContext:
        namespace, execution = self._stream_context.namespace, self._stream_context.execution
        return RequestContext(namespace, execution, Reservation(self._dependencies.admission, namespace))

    def wait_for_turn(self) -> None:
        self._wait_while_paused()
        self._end_turn = self._dependencies.gate.wait_for_turn(self.context.namespace)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool | None:
        if self._end_turn:
            self._end_turn()
        return super().__exit__(_, error, __)

    def _report_error(self, error: CoveyError, request_id: str) -> None:
        self.error = error
