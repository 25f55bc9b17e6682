"""Drift as Prometheus metrics. The series are fixed: no label comes from a model or a caller."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from covey_service.models.drift.detection import DRIFT_KINDS, DriftReport

_EFFECT_BUCKETS = (0.3, 0.5, 0.8, 1.2, 2.0)


class DriftMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        checks = Counter(
            "covey_drift_checks", "Batches compared with a training table.", ["outcome"], registry=registry
        )
        findings = Counter(
            "covey_drift_findings", "Differences found in those batches.", ["kind"], registry=registry
        )
        # Every series starts at 0, so that `increase` sees its first event.
        self._clean_checks, self._drifted_checks = checks.labels("clean"), checks.labels("drifted")
        self._findings = {kind: findings.labels(kind) for kind in DRIFT_KINDS}
        self._effect_sizes = Histogram(
            "covey_drift_effect_size",
            "The largest effect size (Cohen's h) of each drifted batch.",
            registry=registry,
            buckets=_EFFECT_BUCKETS,
        )

    def observe_report(self, report: DriftReport) -> None:
        (self._drifted_checks if report.findings else self._clean_checks).inc()
        for finding in report.findings:
            self._findings[finding.kind].inc()
        if report.findings:
            self._effect_sizes.observe(report.findings[0].effect_size)
