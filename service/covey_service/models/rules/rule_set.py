"""The stored form of a model's rules, and the typed rules that it decodes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covey.errors import Reason
from covey.tables.table import Column, ColumnKind
from covey_service.engines.base import State, get_state_array
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Floats
from covey_service.runtime.validation import require

MAX_CONDITIONS, MAX_CATEGORIES = 4, 8
# The fields of a condition. COLUMN is UNUSED in an empty slot. SIGN is 0 for `LOW <= value < HIGH`, 1 for
# membership in the category codes from CODES on, and -1 for its negation. The codes are padded with UNUSED.
COLUMN, SIGN, LOW, HIGH, CODES = range(5)
UNUSED = -1
# The rows of `RuleSet.counts`: a cluster's weight, that of the rows that match its rule, and that of both.
SIZES, MATCHES, HITS = range(3)


@dataclass(frozen=True)
class RuleCondition:
    """`low <= value < high`, or else membership in `categories`. A missing value fails it."""

    column: int
    name: str
    low: float | None
    high: float | None
    categories: tuple[str, ...]
    negated: bool
    is_flag: bool


@dataclass(frozen=True)
class Rule:
    cluster: int  # its id
    cluster_name: str
    conditions: Sequence[RuleCondition]
    precision: float
    recall: float


@dataclass(frozen=True)
class RuleSet:
    """One rule for each cluster, in the engine's order."""

    # (cluster_count, MAX_CONDITIONS, field_count). A table without categories has no fields from CODES on.
    conditions: Floats
    counts: Floats  # (3, cluster_count)
    row_count: int  # that the counts cover

    def to_state(self) -> State:
        return {
            "rule_conditions": self.conditions,
            "rule_counts": self.counts,
            "rule_row_count": np.array(self.row_count),
        }

    @classmethod
    def from_state(cls, state: State, encoding: Encoding, cluster_count: int) -> "RuleSet":
        field_count = get_field_count(bool(encoding.categories.any()))
        conditions = get_state_array(
            state, "rule_conditions", "f", cluster_count, MAX_CONDITIONS, field_count
        )
        counts = get_state_array(state, "rule_counts", "f", 3, cluster_count)
        row_count = int(get_state_array(state, "rule_row_count", "i", within=range(2**63)))
        require(
            np.isfinite(counts).all()
            and (counts >= 0).all()
            and _are_conditions_valid(conditions[conditions[..., COLUMN] != UNUSED], encoding),
            "invalid model: its rules do not fit its columns",
            reason=Reason.INVALID_MODEL,
        )
        return cls(conditions, counts, row_count)

    def list_rules(
        self, columns: Sequence[Column], cluster_ids: Sequence[int], cluster_names: Mapping[int, str]
    ) -> list[Rule]:
        """Return the rule of each cluster that has rows, by ascending id."""
        rules = [
            Rule(
                cluster,
                cluster_names.get(cluster, ""),
                [_decode_condition(fields, columns) for fields in slots if fields[COLUMN] != UNUSED],
                hits / max(matches, hits) if hits else 0.0,
                hits / max(size, hits),
            )
            for cluster, slots, (size, matches, hits) in zip(
                cluster_ids, self.conditions.tolist(), self.counts.T.tolist()
            )
            if size
        ]
        return sorted(rules, key=lambda rule: rule.cluster)


def get_field_count(has_categories: bool) -> int:
    return CODES + MAX_CATEGORIES * has_categories


def _are_conditions_valid(conditions: Floats, encoding: Encoding) -> bool:
    """`conditions` is (condition_count, field_count), without empty slots."""
    if not np.isin(conditions[:, COLUMN], np.arange(encoding.width)).all():
        return False
    category_counts = encoding.categories[conditions[:, COLUMN].astype(np.int64)]
    codes, is_categorical = conditions[:, CODES:], category_counts > 0
    return bool(
        (np.abs(conditions[:, SIGN]) == is_categorical).all()
        and (conditions[:, LOW] < conditions[:, HIGH]).all()
        and ((codes >= UNUSED) & (codes < category_counts[:, None])).all()
        and ((codes >= 0).any(axis=1) == is_categorical).all()
    )


def _decode_condition(fields: Sequence[float], columns: Sequence[Column]) -> RuleCondition:
    index = int(fields[COLUMN])
    column = columns[index] if columns else Column("")
    return RuleCondition(
        index,
        column.name,
        fields[LOW] if fields[LOW] > -np.inf else None,
        fields[HIGH] if fields[HIGH] < np.inf else None,
        tuple(column.categories[int(code)] for code in fields[CODES:] if code >= 0),
        fields[SIGN] < 0,
        column.kind is ColumnKind.FLAG,
    )
