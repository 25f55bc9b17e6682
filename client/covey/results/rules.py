"""The result of GetRules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from covey.results.display import Summary, Tabular, format_count
from covey.transport.fields import get_optional_field
from covey.v1 import explain_pb2


def _format_threshold(value: float) -> str:
    """Keep every digit, because precision and recall hold for this exact value."""
    return repr(value).removesuffix(".0")


@dataclass(frozen=True)
class RuleCondition:
    """`low <= value < high`, or else membership in `categories`. A missing value fails the condition."""

    column: int
    name: str
    low: float | None = None
    high: float | None = None
    categories: tuple[str, ...] = ()
    negated: bool = False  # the value is none of `categories`
    is_flag: bool = False

    @classmethod
    def from_message(cls, message: explain_pb2.RuleCondition) -> "RuleCondition":
        return cls(
            message.column,
            message.name or f"column {message.column}",
            get_optional_field(message, "low"),
            get_optional_field(message, "high"),
            tuple(message.categories),
            message.negated,
            message.is_flag,
        )

    def __str__(self) -> str:
        name, low, high = self.name, self.low, self.high
        if len(self.categories) == 1:
            return f"{name} {'!=' if self.negated else '='} {self.categories[0]!r}"
        if self.categories:
            return f"{name} {'not in' if self.negated else 'in'} {self.categories!r}"
        if low is None and high is None:
            return f"{name} is not missing"
        if self.is_flag:
            return f"{name} is {'false' if low is None else 'true'}"
        if high is None:
            return f"{name} >= {_format_threshold(low or 0.0)}"
        prefix = "" if low is None else f"{_format_threshold(low)} <= "
        return f"{prefix}{name} < {_format_threshold(high)}"


@dataclass(frozen=True)
class Rule:
    """An approximate description of a cluster: the rows that satisfy all of `conditions`."""

    cluster: int
    cluster_name: str | None
    conditions: tuple[RuleCondition, ...]
    precision: float  # the fraction of the matching rows that are in the cluster
    recall: float  # the fraction of the cluster's rows that match

    @classmethod
    def from_message(cls, message: explain_pb2.Rule) -> "Rule":
        conditions = tuple(map(RuleCondition.from_message, message.conditions))
        return cls(
            message.cluster, message.cluster_name or None, conditions, message.precision, message.recall
        )

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions)) or "every row"


class Rules(Tabular):
    """A sequence with one `Rule` for each cluster, by ascending cluster id."""

    def __init__(self, messages: Iterable[explain_pb2.GetRulesResponse]) -> None:
        self._rules: list[Rule] = []
        self.row_count = 0  # of the rows that precision and recall were measured on
        for message in messages:
            self._rules += map(Rule.from_message, message.rules)
            self.row_count = message.row_count

    def __len__(self) -> int:
        return len(self._rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def __getitem__(self, index: int) -> Rule:
        return self._rules[index]

    def heading(self) -> str:
        return f"{format_count(len(self), 'rule')}, measured on {format_count(self.row_count, 'row')}"

    def summary(self, limit: int | None = None) -> Summary:
        rules = self._rules[:limit]
        has_names = any(rule.cluster_name for rule in self._rules)
        return {
            "cluster": [rule.cluster for rule in rules],
            **({"name": [rule.cluster_name for rule in rules]} if has_names else {}),
            "precision": [rule.precision for rule in rules],
            "recall": [rule.recall for rule in rules],
            "rule": [str(rule) for rule in rules],
        }
