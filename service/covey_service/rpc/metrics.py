"""The Prometheus metrics that calls update."""

import functools
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector

from covey.latency import BUCKETS
from covey_service.operations.context import RequestContext
from covey_service.rpc.namespace_metrics import NamespaceMetrics


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.is_ready = False
        self.active_calls: set[object] = set()  # a set, because adding to one needs no lock
        self.call_thread_ids: set[int] = set()  # native ids of the threads that dispatch and answer calls
        self.namespaces = NamespaceMetrics(self.registry)
        self._latency_series = self._create_histogram(
            "covey_server_latency_seconds", "The duration of a call.", "method", "algorithm", "status"
        )
        self._queue_series = self._create_histogram(
            "covey_queue_seconds", "The time that a call or job waited for a slot.", "method", "algorithm"
        )
        self._compute_series = self._create_histogram(
            "covey_compute_seconds", "The time that a call or job held a slot.", "method", "algorithm"
        )
        self._store_series = self._create_histogram(
            "covey_store_seconds", "The duration of a store operation.", "operation", "outcome"
        )
        ProcessCollector(registry=self.registry)

    def _create_histogram(self, name: str, description: str, *label_names: str) -> Callable[..., Histogram]:
        """Return the function from label values to a series, cached because `Histogram.labels` is slow."""
        histogram = Histogram(name, description, label_names, registry=self.registry, buckets=BUCKETS)
        return functools.cache(histogram.labels)

    def observe_call(self, method: str, context: RequestContext, status: str, seconds: float) -> None:
        self._latency_series(method, context.algorithm_label, status).observe(seconds)
        if context.namespace:  # empty if authentication failed
            self.namespaces.count_call(context.namespace, status)

    def observe_work(self, method: str, context: RequestContext) -> None:
        """Record the queue and compute times of a request, if it held a slot."""
        reservation = context.reservation
        if reservation.compute_seconds is not None:
            self._queue_series(method, context.algorithm_label).observe(reservation.queue_seconds)
            self._compute_series(method, context.algorithm_label).observe(reservation.compute_seconds)
            self.namespaces.add_compute_time(context.namespace, reservation.compute_seconds)

    def observe_store_operation(self, operation: str, seconds: float, succeeded: bool) -> None:
        self._store_series(operation, "ok" if succeeded else "error").observe(seconds)
