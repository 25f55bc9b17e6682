"""The interface that every clustering engine implements. `capabilities` has the optional parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from covey.errors import InvalidArgument, Reason
from covey_service.runtime.arrays import Array, Features, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

# The arrays that a fitted model needs later. The keys are part of the store's format.
State = Mapping[str, Array]


class FitDetails(TypedDict, total=False):
    """The results that a caller sees, in feature space. Each key is a field of the `Model` message."""

    centers: Floats  # (cluster_count, feature_count)
    inertia: float
    iterations: int
    converged: bool
    medoids: Ints  # (cluster_count,) row indices
    linkage: Floats  # (row_count - 1, 4), in SciPy's format
    weights: Floats  # (cluster_count,)
    covariances: Floats  # shaped as in scikit-learn
    log_likelihood: float  # mean over the rows
    bic: float
    aic: float
    tree_parents: Ints  # (node_count,), -1 for the root
    tree_sizes: Ints | Floats  # (node_count,): row counts, or sums of weights
    tree_labels: Ints  # (node_count,), -1 for a node that is not a cluster
    tree_centers: Floats  # (node_count, feature_count)
    tree_spreads: Floats  # (node_count, feature_count)
    tree_birth_distances: Floats  # (node_count,)
    tree_death_distances: Floats  # (node_count,)
    probabilities: Floats  # (row_count,) membership strengths
    outlier_scores: Floats  # (row_count,)


@dataclass(frozen=True)
class FitResult:
    """The output of a fit."""

    labels: Ints  # (row_count,): consecutive cluster ids from 0, and -1 for noise
    state: State
    details: FitDetails = field(default_factory=lambda: FitDetails())


@dataclass(frozen=True)
class EnginePrediction:
    """The output of a predictor."""

    labels: Ints  # (row_count,)
    distances: Floats | None = None  # (row_count,), to the center, medoid or training row that gave the label
    probabilities: Floats | None = None  # (row_count, cluster_count)
    strengths: Floats | None = None  # (row_count,), from 0 to 1: the membership in the labeled cluster


Predictor = Callable[[Matrix, ExecutionContext], EnginePrediction]


class ClusteringEngine(ABC):
    """A configured algorithm.

    A subclass is a frozen dataclass with the fields of its protobuf message. It holds the defaults, and
    validates its parameters in `__post_init__`.
    """

    @property
    def accepts_categories(self) -> bool:
        """Whether categories arrive as codes and missing values as NaN. If not, every value is finite."""
        return False

    @property
    def accepts_weights(self) -> bool:
        """Whether `fit` uses `Features.weights`. An integer weight must equal repeating the row."""
        return False

    @property
    def has_likelihood(self) -> bool:
        """Whether a fit's details include `log_likelihood`, `bic` and `aic`."""
        return False

    @abstractmethod
    def estimate_memory(self, row_count: int, column_count: int) -> int:
        """Return an upper bound on the bytes that `fit` allocates for a table of this shape."""

    def get_memory_advice(self) -> str:
        """Return what a caller can change when `estimate_memory` exceeds the limit; empty if nothing."""
        return ""

    def estimate_prediction_bytes(self, cluster_count: int) -> int:
        """Return the bytes that a predictor allocates for each row, beyond its label and distance."""
        return 0

    @abstractmethod
    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        """Cluster the rows of `data`."""

    @abstractmethod
    def create_predictor(self, state: State) -> Predictor:
        """Prepare a fitted `state` once, for many calls from any thread.

        An imported state is untrusted and kernels check no bounds, so this validates every shape, dtype
        and index (see `get_state_array`).
        """

    @classmethod
    @abstractmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        """Compile every kernel that the engine can call, or load it from the cache."""


def get_state_array(
    state: State, key: str, dtype_kind: str, *shape: int | None, within: range | None = None
) -> Array:
    """Return `state[key]` after validating it.

    `dtype_kind` is NumPy's kind code, "f" or "i". None in `shape` matches any length. `within` bounds
    the values of an index array.
    """
    array = state.get(key)
    if (
        array is not None
        and array.dtype.kind == dtype_kind
        and array.ndim == len(shape)
        and all(expected in (None, length) for expected, length in zip(shape, array.shape))
        and (within is None or not array.size or within.start <= array.min() <= array.max() < within.stop)
    ):
        return array
    message = f"the model's {key} array is missing or does not fit the rest of the model"
    raise InvalidArgument(message, reason=Reason.INVALID_MODEL)
