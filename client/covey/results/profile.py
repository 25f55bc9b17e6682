"""The columns that distinguish each cluster from the whole table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.results.display import Summary, Tabular, format_number
from covey.tables.table import Column, ColumnKind
from covey.transport.envelope import Envelope
from covey.v1 import model_pb2

_MIN_EFFECT = 0.3  # standard deviations


@dataclass(frozen=True)
class Trait:
    """One column of a cluster compared with the whole table, in the table's own units."""

    column: str
    category: str | None  # the most over-represented, if the column is categorical
    inside: float  # the cluster's mean, or that category's frequency in it
    overall: float
    effect: float  # their difference, in the whole table's standard deviations
    is_flag: bool = False  # `inside` and `overall` are then the frequencies of 1

    def __str__(self) -> str:
        if self.category is not None:
            return f"{self.column} is {self.category} ({self.inside:.0%} vs {self.overall:.0%})"
        direction = "high" if self.effect > 0 else "low"
        if self.is_flag:
            return f"{direction} {self.column} ({self.inside:.0%} vs {self.overall:.0%})"
        return f"{direction} {self.column} ({format_number(self.inside)} vs {format_number(self.overall)})"


class Profile(Tabular):
    """`sizes` is (cluster_count,); `inside`, `overall` and `effects` are (cluster_count, column_count).

    They are indexed by cluster id. An id that a refit retired has size 0.
    """

    def __init__(
        self, profile: Envelope[model_pb2.Profile], columns: Sequence[Column], cluster_ids: Sequence[int]
    ) -> None:
        self._cluster_ids = cluster_ids
        message = profile.message
        self.sizes = profile.get_array(message.sizes)
        self.inside, self.overall = profile.get_array(message.inside), profile.get_array(message.overall)
        self.effects = profile.get_array(message.effects)
        self._values = profile.get_array(message.values)
        self.columns = columns or [Column("")] * self.effects.shape[1]

    def traits(self, cluster: int, most: int | None = 3) -> list[Trait]:
        """Return up to `most` columns that distinguish `cluster`, largest effect first."""
        effects = self.effects[cluster]
        order = np.argsort(-np.abs(effects), kind="stable")[:most]
        return [
            self._create_trait(cluster, int(column))
            for column in order
            if abs(effects[column]) >= _MIN_EFFECT
        ]

    def list_traits(self, cluster: int) -> list[Trait]:
        """Return every column in which `cluster` has a value, however small its effect, in table order."""
        return [
            self._create_trait(cluster, int(column))
            for column in np.flatnonzero(~np.isnan(self.inside[cluster]))
        ]

    def get_trait(self, cluster: int, index: int) -> Trait | None:
        """Return the column at `index`, or None if `cluster` has no value in it."""
        return None if np.isnan(self.inside[cluster, index]) else self._create_trait(cluster, index)

    def _create_trait(self, cluster: int, index: int) -> Trait:
        column, cell = self.columns[index], (cluster, index)
        category = column.categories[int(self._values[cell])] if column.categories else None
        inside, overall, effect = (float(table[cell]) for table in (self.inside, self.overall, self.effects))
        return Trait(
            column.name or f"column {index}",
            category,
            inside,
            overall,
            effect,
            column.kind is ColumnKind.FLAG,
        )

    def heading(self) -> str:
        return f"{len(self._cluster_ids):,} clusters beside the whole table"

    def summary(self, limit: int | None = None) -> Summary:
        clusters = self._cluster_ids[:limit]
        traits = ["; ".join(map(str, self.traits(cluster))) or "near the average" for cluster in clusters]
        return {
            "cluster": list(clusters),
            "rows": self.sizes[list(clusters)].tolist(),
            "what sets it apart": traits,
        }
