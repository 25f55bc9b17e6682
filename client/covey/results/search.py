"""The result of a subspace search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from covey.errors import FailedPrecondition
from covey.results.display import Summary, Tabular, format_number, format_range
from covey.results.model_calls import ModelCalls
from covey.results.plot_sample import PlotSample
from covey.results.protocols import PredictClient
from covey.results.rules import Rules
from covey.results.scores import Scores
from covey.transport.envelope import Envelope
from covey.transport.fields import get_optional_field
from covey.v1.search_pb2 import ClusterDescription, SearchSubspacesResponse

Response = Envelope[SearchSubspacesResponse]


@dataclass(frozen=True)
class Condition:
    """What about 90% of a cluster's rows satisfy in one column: `bounds`, or else `categories`."""

    column: int
    name: str
    bounds: tuple[float, float] | None  # inclusive, and equal if the rows share one value
    categories: tuple[str, ...] = ()  # most frequent first

    def __str__(self) -> str:
        if self.bounds is None:
            return f"{self.name} = {' or '.join(self.categories)}"
        low, high = self.bounds
        return f"{self.name}{' =' if low == high else ':'} {format_range(low, high)}"


@dataclass(frozen=True, eq=False)
class SubspaceCluster:
    """A set of rows that is dense in a subset of the columns."""

    columns: tuple[int, ...]
    rows: NDArray[np.int64]
    strength: float  # its excess over the null model
    ranges: tuple[tuple[float, float], ...]  # the minimum and maximum in each of its columns
    names: tuple[str, ...]  # of its columns
    # Only the final clusters of `Auto` have the following.
    conditions: tuple[Condition, ...] = ()  # one for each of its columns
    lift: float | None = None  # its density as a multiple of that under the null model
    stability: float | None = None  # the mean F1 of its rows with refits on subsets of the table
    parent: int | None = None  # the index of the smallest cluster that contains it
    # Its search result and its index there. It is not a field, so `asdict` and `replace` ignore it.
    _source = cast("tuple[ModelCalls, int] | None", None)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the search result, whose client cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_source"}

    def get_rules(self) -> Rules:
        """Return this cluster's one rule. The search must have been stored."""
        result, index = self._get_source()
        return result.get_rules(cluster=index)

    def to_sql(
        self,
        table_name: str,
        dialect: str = "duckdb",
        *,
        rules: bool = False,
        cluster_column: str = "cluster",
        columns: Sequence[str] | None = None,
    ) -> str:
        """Return a SELECT that labels this cluster's rows with its index, and all others -1."""
        result, index = self._get_source()
        return result.to_sql(
            table_name, dialect, rules=rules, cluster_column=cluster_column, columns=columns, cluster=index
        )

    def _get_source(self) -> tuple[ModelCalls, int]:
        if self._source is None:
            raise FailedPrecondition(
                "a provisional, copied or unpickled cluster has no search result to call"
            )
        return self._source

    def __str__(self) -> str:
        if self.conditions:
            return "; ".join(map(str, self.conditions))
        named_ranges = zip(self.names, self.ranges)
        return "; ".join(
            f"{name}: {format_number(low)} to {format_number(high)}" for name, (low, high) in named_ranges
        )


def _add_description(cluster: SubspaceCluster, description: ClusterDescription) -> SubspaceCluster:
    conditions = tuple(
        Condition(
            message.column,
            name,
            None if message.categories else (message.low, message.high),
            tuple(message.categories),
        )
        for message, name in zip(description.conditions, cluster.names)
    )
    parent = get_optional_field(description, "parent")
    return replace(
        cluster, conditions=conditions, lift=description.lift, stability=description.stability, parent=parent
    )


def iter_clusters(response: Response, names: Sequence[str]) -> Iterator[SubspaceCluster]:
    """Yield the clusters of one batch. `names` has the table's column names, or is empty."""
    packed = response.message.batch.packed
    columns, rows = (
        response.get_array(packed.columns).tolist(),
        response.get_array(packed.rows).astype(np.int64),
    )
    ranges = list(zip(response.get_array(packed.lows).tolist(), response.get_array(packed.highs).tolist()))
    descriptions = iter(response.message.batch.descriptions)
    first_column = first_row = 0
    for width, size, strength in zip(
        *(
            response.get_array(array).tolist()
            for array in (packed.column_counts, packed.row_counts, packed.strengths)
        )
    ):
        column_slice = slice(first_column, first_column + width)
        cluster_names = tuple(
            names[column] if names else f"column {column}" for column in columns[column_slice]
        )
        cluster = SubspaceCluster(
            tuple(columns[column_slice]),
            rows[first_row : first_row + size],
            strength,
            tuple(ranges[column_slice]),
            cluster_names,
        )
        description = next(descriptions, None)
        yield cluster if description is None else _add_description(cluster, description)
        first_column, first_row = column_slice.stop, first_row + size


class SearchResult(ModelCalls, Tabular):
    """The clusters of a subspace search. If `complete` is False, `reason` names the limit that ended it."""

    def __init__(
        self, responses: Sequence[Response], client: PredictClient, plot_sample: PlotSample | None = None
    ) -> None:
        *self._batches, self._summary_response = responses
        self._client, self.plot_sample = client, plot_sample
        summary = self._summary_response.message.summary
        self.complete, self.reason = summary.complete, summary.reason
        self.scores = Scores(summary.scores, summary.undefined)
        self.constant_columns = tuple(summary.constant_columns)
        # Groups of column indices that depend on each other across the whole table.
        self.correlated_columns = tuple(tuple(group.columns) for group in summary.correlated_columns)
        self.column_names = tuple(summary.column_names)
        self.rows = summary.rows
        self.subspaces = summary.subspaces
        self.depth = summary.depth
        self.clusters_found = summary.clusters_found  # before redundant ones were left out
        self.cluster_count = sum(
            len(batch.get_array(batch.message.batch.packed.strengths)) for batch in self._batches
        )
        self.id = summary.model_id  # of its model, if it was stored

    def best(self, count: int | None) -> list[SubspaceCluster]:
        """Return the first `count` of `clusters`, without building the rest."""
        batches = (iter_clusters(batch, self.column_names) for batch in self._batches)
        clusters = list(islice(chain.from_iterable(batches), count))
        for index, cluster in enumerate(clusters):
            object.__setattr__(cluster, "_source", (self, index))
        return clusters

    @cached_property
    def clusters(self) -> list[SubspaceCluster]:
        """Best first."""
        return self.best(None)

    def heading(self) -> str:
        coverage = self.scores["coverage"]
        text = f"{self.cluster_count:,} subspace clusters cover {coverage:.0%} of {self.rows:,} rows"
        return text if self.complete else f"{text}. Incomplete: {self.reason}"

    def summary(self, limit: int | None = None) -> Summary:
        clusters = self.best(limit)
        summary: dict[str, Sequence[object]] = {
            "cluster": list(range(len(clusters))),
            "rows": [len(cluster.rows) for cluster in clusters],
            "strength": [cluster.strength for cluster in clusters],
        }
        if any(cluster.conditions for cluster in clusters):
            summary["lift"] = [cluster.lift for cluster in clusters]
            summary["stability"] = [cluster.stability for cluster in clusters]
            summary["parent"] = [cluster.parent for cluster in clusters]
        return summary | {"columns": [str(cluster) for cluster in clusters]}
