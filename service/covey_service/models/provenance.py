"""What a model records about its origin: AutoCluster's choice, and the changes since the model it refits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from covey_service.models.engine_factory import EngineSpec

AUTO_CLUSTER = "auto_cluster"  # the one kind of `Algorithm` that is not an engine


@dataclass(frozen=True)
class Alternative:
    """A configuration that AutoCluster found, with the `options` of that search."""

    spec: EngineSpec
    scale: str | None
    missing: str | None
    options: EngineSpec
    score: float = 0.0
    cluster_count: int = 0


@dataclass(frozen=True)
class SelectionRecord:
    """The fields of the `Selection` message. A fit of an `Alternative` has no search, and so no scores."""

    options: EngineSpec
    has_structure: bool | None = None
    stability: float | None = None
    cluster_stability: Sequence[float] = ()
    alternatives: Sequence[Alternative] = ()
    reasons: Sequence[str] = ()
    sample_size: int | None = None


@dataclass(frozen=True)
class ClusterChanges:
    """The fields of the `Changes` message. Every number but `moved_row_count` is a cluster id."""

    base_model_id: str
    new_clusters: Sequence[int]
    gone_clusters: Sequence[int]
    splits: Mapping[int, Sequence[int]]
    merges: Mapping[int, Sequence[int]]
    moved_row_count: int
