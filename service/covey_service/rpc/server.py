"""Starts and drains the server."""

import ctypes
import gc
import math
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from covey.errors import CoveyError, InvalidArgument
from covey_service.operations.parquet_backend import ParquetBackend
from covey_service.operations.warm_up import warm_up_kernels
from covey_service.rpc import logs
from covey_service.rpc.application import build_application
from covey_service.rpc.authentication import Authenticator
from covey_service.rpc.call_scope import HandlerDependencies
from covey_service.rpc.certificates import ServerCertificates
from covey_service.rpc.drift_metrics import DriftMetrics
from covey_service.rpc.listener import Listener
from covey_service.rpc.logs import log
from covey_service.rpc.metrics import ServerMetrics
from covey_service.rpc.probes import start_probe_server
from covey_service.rpc.reloading import ReloadedFiles
from covey_service.rpc.settings import Settings
from covey_service.rpc.state_metrics import StateCollector
from covey_service.runtime import execution, resource_limits
from covey_service.runtime.compile_events import on_first_compile
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.call_gate import MAX_WAITING_CALLS, CallGate
from covey_service.scheduling.fair_share import SharedResource
from covey_service.scheduling.priority import lower_thread_priority
from covey_service.scheduling.shared_execution import CorePermits, SharedExecution
from covey_service.storage.cache import get_default_capacity
from covey_service.storage.object_store import ObjectStore

_PROCESS_BYTES = 640 << 20  # Python, LLVM, the compiled kernels and gRPC's buffers
_MIN_WORK_BYTES = 32 << 20
_SPARE_THREAD_COUNT = 96  # for short calls, and those that wait for the store
_EXPIRY_INTERVAL_SECONDS, _PARTIAL_FILE_INTERVAL_SECONDS = 10, 3600
_RELOAD_INTERVAL_SECONDS, _STORE_CHECK_INTERVAL_SECONDS = 0.5, 1
_MAX_STORE_OPERATIONS = 32
_M_ARENA_MAX = -8  # from malloc.h


def _create_admission(settings: Settings, memory_bytes: int, cache_bytes: int) -> AdmissionController:
    # Estimates omit what the allocator retains, so a fifth stays free.
    work_bytes = (memory_bytes - _PROCESS_BYTES - cache_bytes) * 4 // 5
    if work_bytes < _MIN_WORK_BYTES:
        raise InvalidArgument(
            f"{memory_bytes >> 20} MiB of memory leaves none for work: give the server at least 768 MiB",
            parameter="memory",
        )
    slot_count = settings.slots or max(2, execution.THREAD_COUNT // 2)
    return AdmissionController(slot_count, settings.queue, work_bytes)


def _connect_cluster(
    settings: Settings, create_local_execution: Callable[[], ExecutionContext], cleanup: ExitStack
) -> tuple[Callable[[], ExecutionContext], ParquetBackend | None]:
    """Return the execution factory and the Parquet backend. Dask is imported only if it is configured."""
    if not settings.scheduler:
        return create_local_execution, None
    from covey_service.distributed.cluster import DaskCluster
    from covey_service.operations.partitioned import DaskParquetBackend

    tls_files = (settings.scheduler_ca, settings.scheduler_certificate, settings.scheduler_key)
    data_roots = [root for root in settings.data_roots.split(",") if root]
    cluster = DaskCluster(settings.scheduler, tls_files, data_roots, settings.local_seconds)
    cleanup.callback(cluster.close)
    return cluster.create_execution, DaskParquetBackend(cluster.data_roots, settings.limits)


class GrpcServer:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._cleanup = settings, ExitStack()
        self._memory_bytes = int(settings.memory or resource_limits.get_memory_limit())
        cache_bytes = get_default_capacity(self._memory_bytes) if settings.cache is None else settings.cache
        admission = _create_admission(settings, self._memory_bytes, cache_bytes)
        gate, permits = CallGate(), CorePermits(max(execution.THREAD_COUNT - 1, 1))
        create_execution, parquet = _connect_cluster(
            settings, partial(SharedExecution, admission, gate, permits), self._cleanup
        )
        self._metrics = metrics = ServerMetrics()
        self._objects = ObjectStore(settings.store, max_concurrency=_MAX_STORE_OPERATIONS)
        self._objects.on_operation = metrics.observe_store_operation
        self._application = application = build_application(
            self._objects,
            admission,
            settings.limits,
            cache_bytes,
            quota_bytes=settings.quota,
            keep_versions=settings.keep_versions,
            lease_seconds=settings.lease_seconds,
            create_execution=create_execution,
            parquet=parquet,
            on_drift=DriftMetrics(metrics.registry).observe_report,
            on_job_success=partial(metrics.observe_work, "StartJob"),
        )
        application.job_runner.on_error = logs.log_job_error
        authenticator = Authenticator(settings.credentials, settings.tls_client_ca is not None)
        self._reloaded_files: list[ReloadedFiles[object]] = [authenticator.file] if authenticator.file else []
        self._certificates = None
        if settings.tls_certificate and settings.tls_key:
            self._certificates = ServerCertificates(
                settings.tls_certificate, settings.tls_key, settings.tls_client_ca
            )
            self._reloaded_files.append(self._certificates.files)
        streams = SharedResource(settings.max_streams, overdraft=settings.max_streams)
        metrics.registry.register(
            StateCollector(metrics, admission, streams, application, self._certificates, self._reloaded_files)
        )
        # Each limit can be overdrawn by its own size. Threads start on demand.
        call_limit = settings.max_streams + admission.slot_count + admission.queue_length + MAX_WAITING_CALLS
        thread_count = 2 * call_limit + _SPARE_THREAD_COUNT
        dependencies = HandlerDependencies(
            dispatcher=application.dispatcher,
            authenticator=authenticator,
            admission=admission,
            limits=settings.limits,
            streams=streams,
            gate=gate,
            metrics=metrics,
            create_execution=create_execution,
            worker_pool=ThreadPoolExecutor(thread_count, "covey-work", execution.initialize_work_thread),
            stall_seconds=settings.stall_seconds,
            session_seconds=settings.connection_seconds,
            draining=application.draining,
            logs_every_call=settings.log_level == "debug",
        )
        self._listener = Listener(settings, dependencies, thread_count, self._memory_bytes, self._cleanup)
        self._stopping = threading.Event()

    def _set_ready(self, is_ready: bool) -> None:
        self._metrics.is_ready = is_ready and not self._stopping.is_set()
        self._listener.set_serving(self._metrics.is_ready)

    def _wait_for_store(self) -> None:
        """Block until the store accepts a request. Later outages do not affect readiness."""
        logged_error = None
        while True:
            try:
                return self._objects.check_access()
            except CoveyError as error:
                if error.code != logged_error:
                    log.error("the store is not accessible", **logs.describe_error(error))
                logged_error = error.code
            time.sleep(_STORE_CHECK_INTERVAL_SECONDS)

    def _warm_up(self) -> None:
        start_time = time.monotonic()
        self._wait_for_store()
        uses_helper_process = execution.THREAD_COUNT > 1 and self._memory_bytes >= 2 * _PROCESS_BYTES
        try:
            with on_first_compile(
                lambda: log.info("compiling kernels; later starts load them from the cache")
            ):
                warm_up_kernels(uses_helper_process)
        except Exception as error:
            log.error("the kernels did not compile", **logs.describe_error(error))
            self._stopping.set()
            return
        gc.collect()
        gc.freeze()  # or each full collection would traverse numba's millions of objects, and stall all calls
        self._application.job_runner.request_scan()
        self._set_ready(True)
        log.info("ready", seconds=round(time.monotonic() - start_time, 2))

    def _run_expiry_loop(self) -> None:
        last_cleanup_time = -math.inf
        while not self._stopping.wait(_EXPIRY_INTERVAL_SECONDS):
            try:
                self._application.expiry_sweeper.delete_expired(self._objects)
                if time.monotonic() - last_cleanup_time > _PARTIAL_FILE_INTERVAL_SECONDS:
                    last_cleanup_time = time.monotonic()
                    self._objects.delete_temporary_files()
            except Exception as error:
                log.warning("expiry", **logs.describe_error(error))

    def _run_reload_loop(self) -> None:
        while self._reloaded_files:
            time.sleep(_RELOAD_INTERVAL_SECONDS)
            for files in self._reloaded_files:
                try:
                    files.poll_files()
                except Exception as error:
                    log.error("reload failed", source=files.source, **logs.describe_error(error))

    def serve_until_stopped(self) -> bool:
        """Serve until SIGTERM or SIGINT, then drain. Return False if the warm-up failed instead."""
        received_signals: list[int] = []
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda number, _: received_signals.append(number))
        port = self._listener.bind_port(self._certificates)
        probe_server = start_probe_server(self._settings.metrics_listen, self._metrics)
        try:
            self._objects.ensure_writable()
        except CoveyError as error:
            log.warning(str(error), **logs.describe_error(error))
        self._listener.start_serving()
        log.info("listening", port=port, metrics_port=probe_server.server_port)
        for task in (self._warm_up, self._run_expiry_loop, self._run_reload_loop):
            threading.Thread(target=task, daemon=True).start()
        while not received_signals and not self._stopping.is_set():
            time.sleep(0.1)
        # Calls keep arriving until every load balancer has noticed that a ready server is no longer ready.
        delay_seconds = self._settings.shutdown_delay_seconds if self._metrics.is_ready else 0
        self._stopping.set()
        self._set_ready(False)
        log.info("stopping")
        drain_time = time.monotonic() + delay_seconds
        while received_signals == [signal.SIGTERM] and time.monotonic() < drain_time:
            time.sleep(0.1)
        self._drain_calls()
        probe_server.shutdown()
        return bool(received_signals)

    def _drain_calls(self) -> None:
        log.info("draining")
        drained = self._listener.stop_accepting(self._settings.drain_seconds)
        self._application.draining.set()
        self._application.job_runner.stop_jobs()
        # Health watches never end, so wait only for Covey's own calls.
        while self._metrics.active_calls and not drained.wait(0.05):
            pass
        self._listener.close_connections()
        self._cleanup.close()
        log.info("stopped")


def run_server(settings: Settings) -> bool:
    """Configure the process and serve. Return True if a signal stopped the server."""
    logs.configure_logging(settings.log_level)
    execution.work_thread_initializers.append(lower_thread_priority)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc creates eight arenas for each core, and each retains its own peak of freed memory.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    sys.setswitchinterval(0.0002)  # how long a Predict waits for a search's thread to release the GIL
    return GrpcServer(settings).serve_until_stopped()
