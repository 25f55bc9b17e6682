"""The drift report of a Predict response."""

from dataclasses import asdict

from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.v1 import drift_pb2
from covey_service.models.drift.detection import DriftReport


def encode_drift(target: drift_pb2.DriftReport, report: DriftReport) -> None:
    target.detected, target.row_count = bool(report.findings), report.row_count
    for finding in report.findings:
        message = target.findings.add(effect_size=finding.effect_size)
        set_fields(Envelope(message), message, **asdict(finding))
