"""The grpcio server: its options, threads, standard services and port."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from covey.errors import FailedPrecondition
from covey.transport.channel import KEEPALIVE_MS, LARGE_FRAME_OPTIONS
from covey.transport.framing import MESSAGE_LIMIT
from covey.transport.methods import METHODS
from covey_service.rpc.call_scope import HandlerDependencies
from covey_service.rpc.certificates import ServerCertificates
from covey_service.rpc.handlers import register_handlers
from covey_service.rpc.settings import Settings
from covey_service.rpc.tracing import create_trace_interceptor

_SERVICE_NAMES = sorted({method.service for method in METHODS.values()})
_INFINITE_MS = 2**31 - 1
_PAUSE_STEP_SECONDS, _MAX_PAUSE_STEPS = 0.1, 5


class _IsolatedHandler:
    """A servicer method with its own thread pool, so that a full call pool cannot starve it."""

    def __init__(self, method: Callable[..., object], thread_name: str) -> None:
        self._method = method
        self.experimental_thread_pool = ThreadPoolExecutor(4, thread_name)  # grpcio reads this attribute

    def __call__(self, *arguments: object) -> object:
        return self._method(*arguments)


def _build_channel_options(settings: Settings, memory_bytes: int) -> list[tuple[str, int | str]]:
    return [
        *LARGE_FRAME_OPTIONS,
        # By default gRPC widens a stream's window, and buffers chunks that no limit counts.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", MESSAGE_LIMIT),
        ("grpc.so_reuseport", 0),
        # Above the contract's limit, so that an oversized request gets an error that names the streaming RPC.
        ("grpc.max_receive_message_length", min(max(memory_bytes // 128, 2 * MESSAGE_LIMIT), 128 << 20)),
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.keepalive_time_ms", 2 * KEEPALIVE_MS),
        ("grpc.max_connection_age_ms", int(settings.connection_seconds * 1000)),
        ("grpc.max_connection_age_grace_ms", _INFINITE_MS),
    ]


class Listener:
    """Serves up to `thread_count` calls at a time, and health checks and reflection besides."""

    def __init__(
        self,
        settings: Settings,
        dependencies: HandlerDependencies,
        thread_count: int,
        memory_bytes: int,
        cleanup: ExitStack,
    ) -> None:
        self._address, self._dependencies = settings.listen, dependencies
        self._call_thread_ids = call_thread_ids = dependencies.metrics.call_thread_ids
        pool = ThreadPoolExecutor(
            thread_count, "covey-call", lambda: call_thread_ids.add(threading.get_native_id())
        )
        endpoint, options = settings.trace_endpoint, _build_channel_options(settings, memory_bytes)
        interceptors = [create_trace_interceptor(endpoint, cleanup)] if endpoint else None
        self._server = server = grpc.server(pool, interceptors=interceptors, options=options)
        register_handlers(server, dependencies)
        self._health = health.HealthServicer()
        self._health.Check = _IsolatedHandler(self._health.Check, "covey-health")
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        service_names = [*_SERVICE_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflector = reflection.ReflectionServicer(service_names)
        reflector.ServerReflectionInfo = _IsolatedHandler(reflector.ServerReflectionInfo, "covey-reflection")
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflector, server)
        self.set_serving(False)

    def set_serving(self, is_serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *_SERVICE_NAMES):
            self._health.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)

    def bind_port(self, certificates: ServerCertificates | None) -> int:
        try:
            if certificates is None:
                return self._server.add_insecure_port(self._address)
            return self._server.add_secure_port(self._address, certificates.create_credentials())
        except RuntimeError:
            causes = "the port is in use or the address is not this machine's"
            if certificates:
                causes += ", or gRPC does not support the TLS key"
            raise FailedPrecondition(f"cannot listen on {self._address}: {causes}") from None

    def start_serving(self) -> None:
        self._dependencies.unpaused.set()
        existing_threads = set(threading.enumerate())
        self._server.start()  # starts the thread that polls for gRPC's events
        new_threads = set(threading.enumerate()) - existing_threads
        self._call_thread_ids.update(thread.native_id for thread in new_threads if thread.native_id)

    def stop_accepting(self, grace_seconds: float) -> threading.Event:
        """Send GOAWAY, and return the event of the last call's end. Calls are aborted after `grace_seconds`.

        grpcio answers CANCELLED to the calls that it has not dispatched when it stops. Handlers therefore
        pause around the stop: a caller that waits for a response sends nothing new, and the backlog empties.
        """
        active_calls, unpaused = self._dependencies.metrics.active_calls, self._dependencies.unpaused
        unpaused.clear()
        for _ in range(_MAX_PAUSE_STEPS):
            previous_calls = active_calls.copy()
            time.sleep(_PAUSE_STEP_SECONDS)
            if active_calls == previous_calls:
                break
        stopped = self._server.stop(grace_seconds)
        time.sleep(_PAUSE_STEP_SECONDS)
        unpaused.set()
        return stopped

    def close_connections(self) -> None:
        """Abort the remaining calls, after a second for the last bytes of those that have returned."""
        self._server.stop(1).wait()
