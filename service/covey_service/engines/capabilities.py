"""The optional capabilities of an engine. Callers test for one with `isinstance`."""

from collections.abc import Callable, Hashable
from typing import Protocol, Self, TypeVar, cast, runtime_checkable

from cachetools import cached

from covey_service.engines.base import ClusteringEngine, FitResult, State
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

Argument = TypeVar("Argument")
Result = TypeVar("Result")


class Partitions(Protocol):
    """A numeric table in partitions, which no single process needs to hold."""

    @property
    def row_count(self) -> int: ...

    def sample_rows(self, count: int, seed: int) -> Matrix:
        """Return `count` rows drawn uniformly, or every row in order if there are no more."""

    def map_partitions(
        self, function: Callable[[Matrix, Argument, ExecutionContext], Result], argument: Argument
    ) -> list[Result]:
        """Apply a module-level `function` to each partition in order. `argument` and results are small."""


@runtime_checkable
class HasClusterCount(Protocol):
    """An engine with a `k` parameter. None or 0 means that the caller did not set it."""

    @property
    def k(self) -> int | None: ...


@runtime_checkable
class HasMetric(Protocol):
    """An engine with a `metric` parameter."""

    @property
    def metric(self) -> str: ...


@runtime_checkable
class HasCovariance(Protocol):
    """An engine whose `covariances` detail is "full", "tied", "diag" or "spherical"."""

    @property
    def covariance(self) -> str: ...


@runtime_checkable
class SupportsInitialCenters(Protocol):
    """An engine that can start from centers which the caller gives in the table's units."""

    def scale_centers(self, scaling: Floats) -> Self:
        """Return the engine with its centers in feature space. `scaling` is (2, feature_count): the
        offsets, then the divisors."""


@runtime_checkable
class SupportsInitialLabels(Protocol):
    """An engine with a likelihood that can start from a partition."""

    def fit_from_labels(self, data: Features, labels: Ints, execution: ExecutionContext) -> FitResult:
        """Like `fit`, with one initialization: `labels` (row_count,), which has each of the `k` clusters."""


@runtime_checkable
class SupportsPartitions(Protocol):
    """An engine that can fit a partitioned table."""

    @property
    def sample_size(self) -> int:
        """The maximum number of rows that `fit_partitions` loads into this process."""

    def estimate_partition_bytes(self, column_count: int) -> int:
        """Return an upper bound on the bytes of one partition's result for one iteration."""

    def fit_partitions(self, partitions: Partitions, execution: ExecutionContext, /) -> FitResult:
        """Like `fit`, but the result has no labels."""


@runtime_checkable
class SupportsCut(Protocol):
    """An engine that builds a dendrogram, which can be cut again without a refit."""

    @property
    def k(self) -> int | None: ...

    @property
    def threshold(self) -> float | None: ...

    @property
    def tree_key(self) -> Hashable:
        """Equal for configurations that build the same dendrogram."""

    def cut_tree(self, state: State, k: int | None, threshold: float | None) -> Ints:
        """Return the training rows' labels at `k` clusters, or at the height `threshold`."""


@runtime_checkable
class SupportsUpdate(Protocol):
    """An incremental engine."""

    def update(self, state: State, data: Features, execution: ExecutionContext) -> FitResult:
        """Extend a fitted `state` with the rows of `data`. The result's labels are those rows'."""


@runtime_checkable
class ValidatingPredictor(Protocol):
    """A predictor that can reject NaN and infinity itself, which saves a pass over the table."""

    @property
    def checks_values(self) -> bool: ...


@cached({}, key=type)
def _has_cluster_count(engine: ClusteringEngine) -> bool:
    """Cached by class, because `isinstance` with a protocol costs about 5% of a small fit."""
    return isinstance(engine, HasClusterCount)


def get_cluster_count(engine: ClusteringEngine) -> int | None:
    """Return the engine's `k`, or None if it has no such parameter."""
    return cast(HasClusterCount, engine).k if _has_cluster_count(engine) else None


def get_scoring_metric(engine: ClusteringEngine) -> str:
    """Return the metric by which the engine's clusters are scored."""
    if isinstance(engine, HasMetric):
        return engine.metric
    return "gower" if engine.accepts_categories else "euclidean"
