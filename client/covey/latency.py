"""The SDK's latency histogram."""

import threading
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Histogram

# From a one-row Predict to a search of an hour.
BUCKETS = (*(float(f"{step}e{power}") for power in range(-4, 3) for step in (1, 2.5, 5)), 1000.0, 3600.0)

_histograms: WeakKeyDictionary[CollectorRegistry, Histogram] = WeakKeyDictionary()
_lock = threading.Lock()


def get_latency_histogram(registry: CollectorRegistry) -> Histogram:
    """Return the histogram that the clients of `registry` share: a name can be registered only once."""
    with _lock:
        if registry not in _histograms:
            _histograms[registry] = Histogram(
                "covey_client_latency_seconds",
                "The time of a call as its caller saw it, retries included.",
                ["method", "algorithm", "status"],
                registry=registry,
                buckets=BUCKETS,
            )
        return _histograms[registry]
