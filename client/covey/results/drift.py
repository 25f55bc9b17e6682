"""The comparison of a predicted batch with the training table."""

from dataclasses import dataclass

from covey.results.display import Summary, Tabular, format_count, format_list
from covey.transport.fields import get_enum_name, get_optional_field
from covey.v1 import drift_pb2


@dataclass(frozen=True)
class DriftFinding:
    """A fraction that differs between the training table and the batch by a large and significant amount."""

    kind: str  # "distribution", "missing", "category", "unseen" or "cluster"
    column: int | None  # None for the kind "cluster"
    name: str | None  # of the column
    description: str  # which values or rows are counted
    training_fraction: float
    batch_fraction: float
    effect_size: float  # Cohen's h

    @classmethod
    def from_message(cls, message: drift_pb2.DriftFinding) -> "DriftFinding":
        column = get_optional_field(message, "column")
        return cls(
            get_enum_name(message, "kind") or "",
            column,
            None if column is None else message.name or f"column {column}",
            message.description,
            message.training_fraction,
            message.batch_fraction,
            message.effect_size,
        )


class Drift(Tabular):
    """`findings`, and the names of their `columns`, are in order of decreasing effect size."""

    def __init__(self, message: drift_pb2.DriftReport) -> None:
        self.detected, self.row_count = message.detected, message.row_count
        self.findings = [*map(DriftFinding.from_message, message.findings)]
        self.columns = [*dict.fromkeys(finding.name for finding in self.findings if finding.name)]
        self.cluster_shares_changed = any(finding.column is None for finding in self.findings)

    def heading(self) -> str:
        rows = format_count(self.row_count, "row")
        subjects = self.columns + ["the cluster shares"] * self.cluster_shares_changed
        return f"Drift in {rows}: {format_list(subjects)}" if self.detected else f"No drift in {rows}"

    def summary(self, limit: int | None = None) -> Summary:
        findings = self.findings[:limit]
        return {
            "column": [finding.name for finding in findings],
            "fraction": [finding.description for finding in findings],
            "training": [finding.training_fraction for finding in findings],
            "batch": [finding.batch_fraction for finding in findings],
            "effect_size": [finding.effect_size for finding in findings],
        }
