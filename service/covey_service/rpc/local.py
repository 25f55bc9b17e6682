"""The transport of `Client.local()`: the server's operations in this process, with no port and no copies."""

import os
import sys
import time
from contextlib import closing, suppress
from weakref import WeakSet

from covey.transport.envelope import Envelope
from covey.transport.methods import ClientCall, DynamicMessage, ResultCallback, Transport
from covey.v1.progress_pb2 import Progress
from covey_service.operations.context import DEFAULT_NAMESPACE, RequestContext, Reservation
from covey_service.operations.limits import Limits
from covey_service.rpc.application import Application, build_application
from covey_service.runtime import resource_limits
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.background import ResponseCallback, stream_events
from covey_service.storage.cache import get_default_capacity
from covey_service.storage.object_store import IN_MEMORY, STORE_ERRORS, ObjectStore, get_default_location

_SLOT_COUNT = 4
_transports: "WeakSet[LocalTransport]" = WeakSet()


class _LocalSession:
    """Runs each request when it is submitted."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def submit(self, request: Envelope[DynamicMessage], on_result: ResultCallback, /) -> None:
        on_result(self._transport.send(ClientCall("Predict", request))[-1])

    def close(self) -> None:
        """No request is ever pending."""


class LocalTransport:
    def __init__(self, store: str | os.PathLike[str] | None, keep_versions: int | None) -> None:
        self._keep_versions = keep_versions
        self._objects = ObjectStore(get_default_location() if store is None else os.fspath(store))
        self._transient_objects = ObjectStore(IN_MEMORY)
        self._parent_applications: list[Application] = []  # their caches keep transient models alive
        self._start_application()
        _transports.add(self)

    def _start_application(self) -> None:
        memory_bytes = resource_limits.get_memory_limit()
        self._admission = AdmissionController(_SLOT_COUNT, sys.maxsize, memory_bytes * 3 // 4)
        self._application = build_application(
            self._objects,
            self._admission,
            Limits(),
            get_default_capacity(memory_bytes),
            transient_objects=self._transient_objects,
            keep_versions=self._keep_versions,
        )

    def restart_after_fork(self) -> None:
        """Keep the models, data sets and jobs. Discard the slots and locks of the parent's threads."""
        parent = self._application
        self._parent_applications.append(parent)
        self._start_application()
        self._application.models.inherit_transient_models(parent.models)

    def close(self) -> None:
        self._application.job_runner.stop_jobs()

    def open_session(self) -> _LocalSession:
        return _LocalSession(self)

    def send(self, call: ClientCall, /) -> list[Envelope[DynamicMessage]]:
        execution = ExecutionContext()
        if call.timeout is not None:
            execution.deadline = time.monotonic() + call.timeout
        if call.cancellation:
            call.cancellation.attach(execution.cancel)
        if call.method == "WatchJob":  # a forked child resumes a job that was unfinished at the fork
            self._application.job_runner.request_scan()
        if call.method != "Predict":
            self._delete_expired(call)
        responses: list[Envelope[DynamicMessage]] = []
        with Reservation(self._admission) as reservation:
            context = RequestContext(DEFAULT_NAMESPACE, execution, reservation)

            def run_request(emit: ResponseCallback) -> None:
                emit(self._application.dispatcher.dispatch_request(context, call.method, call.request, emit))

            if not call.on_progress and not call.intercept:
                run_request(responses.append)
                return responses
            with closing(stream_events(execution, run_request)) as event_stream:
                for event in event_stream:
                    if isinstance(event, Progress):
                        if call.on_progress:
                            call.on_progress(event)
                    elif not (call.intercept and call.intercept(event)):
                        responses.append(event)
        return responses

    def _delete_expired(self, call: ClientCall) -> None:
        """Sweep a store before `call` writes to it or lists its models: local mode has no timer thread."""
        sweeper = self._application.expiry_sweeper
        if call.method in ("UploadDataset", "StartJob"):
            sweeper.delete_expired(self._transient_objects)
        if call.method == "ListModels" or _has_model_name(call):
            with suppress(*STORE_ERRORS):
                sweeper.delete_expired(self._objects, only_type="model")


def _has_model_name(call: ClientCall) -> bool:
    message = call.request.message
    if call.method == "StartJob":
        return bool(message.fit.name or message.search.name)
    return call.method in ("Fit", "SearchSubspaces", "ImportModel") and bool(message.name)


def _restart_transports() -> None:
    for transport in _transports:
        transport.restart_after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restart_transports)
