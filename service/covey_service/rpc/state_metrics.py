"""The Prometheus metrics that are read from the server's components at each scrape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import psutil
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from covey_service.rpc.application import Application
from covey_service.rpc.certificates import ServerCertificates
from covey_service.rpc.metrics import ServerMetrics
from covey_service.rpc.reloading import ReloadedFiles
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.fair_share import SharedResource


def _create_labeled_family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    description: str,
    label_name: str,
    values: Mapping[str, float],
) -> Metric:
    family = family_type(name, description, labels=[label_name])
    for label, value in values.items():
        family.add_metric([label], value)
    return family


@dataclass(frozen=True, eq=False)
class StateCollector:
    metrics: ServerMetrics
    admission: AdmissionController
    streams: SharedResource
    application: Application
    certificates: ServerCertificates | None
    reloaded_files: Sequence[ReloadedFiles[object]]

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_totals()
        yield from self._collect_namespace_usage()
        yield from self._collect_credentials()
        # Not the process's CPU time: heavy work adds to that, and the GIL caps this at about one core.
        threads = [
            thread for thread in psutil.Process().threads() if thread.id in self.metrics.call_thread_ids
        ]
        yield CounterMetricFamily(
            "covey_call_cpu_seconds",
            "The CPU time of the threads that dispatch calls and run Predict.",
            sum(thread.user_time + thread.system_time for thread in threads),
        )

    def _collect_totals(self) -> Iterator[Metric]:
        metrics, admission, application = self.metrics, self.admission, self.application
        runner, cache, quota = application.job_runner, application.model_cache, application.quota
        gauges = {
            "covey_ready": ("1 from when the kernels are compiled until SIGTERM.", metrics.is_ready),
            "covey_calls_in_flight": ("Calls being served.", len(metrics.active_calls)),
            "covey_streams_open": ("Streaming calls being served.", self.streams.total),
            "covey_work_running": ("Calls and jobs that hold a slot.", admission.slots.total),
            "covey_work_slots": ("Slots for compute-heavy work.", admission.slot_count),
            "covey_work_queued": (
                "Calls and jobs that wait for a slot.",
                sum(admission.count_queued().values()),
            ),
            "covey_work_queue_limit": ("The capacity of the queue.", admission.queue_length),
            "covey_memory_reserved_bytes": ("Memory reserved by calls and jobs.", admission.memory.total),
            "covey_memory_limit_bytes": ("The maximum that can be reserved.", admission.memory_limit),
            "covey_jobs_running": ("Jobs that this replica owns.", len(runner.running_jobs)),
            "covey_jobs_unfinished": ("Jobs in the store that have not ended.", runner.unfinished_count),
            "covey_cache_bytes": ("The estimated size of the cached models.", cache.size),
            "covey_cache_limit_bytes": ("The capacity of the model cache.", cache.capacity),
            "covey_model_staleness_seconds": (
                "How long cached models have been served without revalidation.",
                application.models.get_staleness_seconds(),
            ),
            "covey_store_fullest_namespace_bytes": (
                "The largest usage of any namespace, as of this replica's last write to it.",
                max(quota.used_bytes.copy().values(), default=0),
            ),
            "covey_store_quota_bytes": ("The maximum that a namespace may store.", quota.limit_bytes),
        }
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(name, description, value)
        counters = {
            "covey_cache_lookups": (
                "Lookups in the model cache.",
                {"hit": cache.hit_count, "miss": cache.miss_count},
            ),
            "covey_jobs_ended": ("Jobs that this replica ran to their end.", runner.outcome_counts),
        }
        for name, (description, counts) in counters.items():
            yield _create_labeled_family(CounterMetricFamily, name, description, "outcome", counts)

    def _collect_namespace_usage(self) -> Iterator[Metric]:
        admission = self.admission
        gauges: dict[str, tuple[str, Mapping[str, int]]] = {
            "covey_namespace_streams_open": ("Streaming calls being served.", self.streams.usage),
            "covey_namespace_work_running": ("Calls and jobs that hold a slot.", admission.slots.usage),
            "covey_namespace_work_queued": ("Calls and jobs that wait for a slot.", admission.count_queued()),
            "covey_namespace_memory_reserved_bytes": ("Memory reserved for work.", admission.memory.usage),
            "covey_namespace_stored_bytes": (
                "The usage of the store, as of this replica's last write.",
                self.application.quota.used_bytes,
            ),
        }
        return self.metrics.namespaces.collect_gauges(gauges)

    def _collect_credentials(self) -> Iterator[Metric]:
        yield _create_labeled_family(
            GaugeMetricFamily,
            "covey_certificate_expiry_seconds",
            "The time left until a certificate in use expires.",
            "certificate",
            self.certificates.get_seconds_to_expiry() if self.certificates else {},
        )
        yield _create_labeled_family(
            GaugeMetricFamily,
            "covey_credentials_reload_failing",
            "1 while changed files are invalid, and the previous ones stay in use.",
            "source",
            {files.source: bool(files.error_message) for files in self.reloaded_files},
        )
