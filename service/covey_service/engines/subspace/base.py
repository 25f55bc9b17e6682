"""The interface that every subspace search engine implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from covey_service.engines.base import State
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

# Returns, for each cluster of a stored search in order, the indices of the new rows assigned to it.
Assigner = Callable[[Matrix, ExecutionContext], RaggedArray]


@dataclass(frozen=True)
class SearchOptions:
    """The options of one search. Its memory limit is `ExecutionContext.memory_limit`."""

    redundant: bool = False  # whether to keep redundant clusters
    max_dimensions: int | None = None  # a search that stops at this limit counts as complete
    max_subspaces: int | None = None  # None selects the engine's default
    builds_model: bool = False
    categorical_columns: Sequence[int] = ()  # these hold category codes; see `accepts_categories`
    # Receives clusters as they are found. The final result may omit them.
    on_provisional: Callable[[SubspaceClusters], None] | None = None
    # Receives a checkpoint of each finished level. Pass them as `finished_levels` to resume the search.
    on_level: Callable[[State], None] | None = None
    finished_levels: Sequence[State] = ()


@dataclass(frozen=True)
class ClusterDiagnostics:
    """One entry per cluster of `SearchOutput.clusters`."""

    lifts: Floats  # density relative to the null model
    stabilities: Floats  # mean row F1 with refits on subsets of the rows
    parents: Ints  # index of the smallest cluster that contains it, or -1


@dataclass(frozen=True)
class SearchOutput:
    clusters: SubspaceClusters  # by decreasing strength
    all_clusters: SubspaceClusters  # including redundant ones; a subspace's clusters are contiguous
    subspaces: int  # the number of subspaces examined
    stop_reason: str = ""  # the limit that ended the search early, and the remedy; empty if complete
    state: State = field(default_factory=dict)  # for `create_assigner`; empty unless `builds_model`
    diagnostics: ClusterDiagnostics | None = None  # None if the engine has no null model
    correlated_columns: Sequence[Ints] = ()  # groups of columns that are dependent across the whole table


class SubspaceEngine(ABC):
    """A configured search method. A subclass is a frozen dataclass with its protobuf message's fields."""

    @property
    def accepts_categories(self) -> bool:
        """Whether categories arrive as codes and missing values as NaN. If not, every value is finite."""
        return False

    @abstractmethod
    def estimate_memory(self, row_count: int, column_count: int) -> int:
        """Return the bytes that a search needs before any results, which may use the rest of the limit."""

    @abstractmethod
    def search(self, values: Floats, options: SearchOptions, execution: ExecutionContext) -> SearchOutput:
        """Search `values`: a float64 matrix with at least one column, each with two distinct values."""

    @abstractmethod
    def create_assigner(self, state: State) -> Assigner:
        """Validate `state` as `ClusteringEngine.create_predictor` does. The assigner takes float64 rows."""

    @classmethod
    @abstractmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        """Compile every kernel that the engine can call, or load it from the cache."""
