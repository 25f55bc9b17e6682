"""The usage metrics of each namespace."""

import functools
from collections import Counter as Totals
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric

MAX_NAMESPACE_LABELS = 100
OTHER_NAMESPACES = "_other"  # no namespace begins with an underscore


class NamespaceMetrics:
    """The first `MAX_NAMESPACE_LABELS` namespaces have their own series, and the rest share one."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._labeled_namespaces: set[str] = set()
        calls = Counter(
            "covey_namespace_calls", "Calls that have ended.", ["namespace", "status"], registry=registry
        )
        self._call_series = functools.cache(calls.labels)
        self._compute_seconds = Counter(
            "covey_namespace_compute_seconds", "The time spent in slots.", ["namespace"], registry=registry
        )

    def _get_label(self, namespace: str) -> str:
        if len(self._labeled_namespaces) < MAX_NAMESPACE_LABELS:
            self._labeled_namespaces.add(namespace)
        return namespace if namespace in self._labeled_namespaces else OTHER_NAMESPACES

    def count_call(self, namespace: str, status: str) -> None:
        self._call_series(self._get_label(namespace), status).inc()

    def add_compute_time(self, namespace: str, seconds: float) -> None:
        self._compute_seconds.labels(self._get_label(namespace)).inc(seconds)

    def collect_gauges(self, gauges: Mapping[str, tuple[str, Mapping[str, int]]]) -> Iterator[Metric]:
        """`gauges` maps each metric's name to its description, and its values by namespace."""
        for name, (description, values) in gauges.items():
            totals = Totals(dict.fromkeys(self._labeled_namespaces.copy(), 0))
            for namespace, value in dict(values).items():
                totals[self._get_label(namespace)] += value
            family = GaugeMetricFamily(name, description, labels=["namespace"])
            for label, total in totals.items():
                family.add_metric([label], total)
            yield family
