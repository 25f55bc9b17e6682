"""The parameters of each algorithm and subspace method. None leaves a parameter at the service's default.

The command line derives its algorithm names, flags and help text from these dataclasses.
"""

import dataclasses
import itertools
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal, TypedDict, get_args

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.conversion import convert_untyped_table
from covey.tables.table import EXCLUDED_KINDS, Column, Table
from covey.type_aliases import TableLike

Metric = Literal["euclidean", "manhattan", "cosine", "hamming", "gower", "haversine"]
SpanningTreeMetric = Literal["euclidean", "manhattan", "cosine", "haversine"]
SpectralMetric = Literal["euclidean", "cosine"]
ClusterSelection = Literal["eom", "leaf"]
KMeansMetric = Literal["euclidean", "cosine", "hamming"]
Initialization = Literal["auto", "k-means++", "random"]
SplitCriterion = Literal["variance", "size"]
Linkage = Literal["ward", "single", "complete", "average", "centroid", "group_average"]
CovarianceType = Literal["full", "diag", "tied", "spherical"]
DynamicEpsVariant = Literal["dd", "mdc", "by_spread"]


class ParameterMetadata(TypedDict):
    """The `metadata` of a parameter's dataclass field."""

    help: str
    choices: tuple[str, ...]  # empty unless the value is a name
    is_distance: bool  # the value is in the table's units, so scaling changes its meaning
    replaces_k: bool  # the value determines the number of clusters


def _create_metadata(
    help: str, choices: object = None, *, is_distance: bool = False, replaces_k: bool = False
) -> ParameterMetadata:
    """`choices` is the `Literal` type of a parameter whose value is a name."""
    return {"help": help, "choices": get_args(choices), "is_distance": is_distance, "replaces_k": replaces_k}


_K = _create_metadata("The number of clusters.")
_SEED = _create_metadata("The random seed; 0 by default.")
_METRIC = _create_metadata("The distance between rows.", Metric)
_MAX_ITERATIONS = _create_metadata("The maximum number of iterations.")
_TOLERANCE = _create_metadata("The convergence threshold.")
_RESTARTS = _create_metadata("The number of initializations.")
_REGULARIZATION = _create_metadata("Added to each variance, as a fraction of its column's.")
_SPANNING_TREE_METRIC = _create_metadata(_METRIC["help"], SpanningTreeMetric)
_MIN_CLUSTER_SIZE = _create_metadata("The minimum number of rows in a cluster.")
_EPS = _create_metadata("The neighborhood radius.", is_distance=True)
_MIN_POINTS = _create_metadata("The minimum number of rows within eps of a core row, itself included.")


@dataclass(frozen=True)
class Parameters:
    """The parameters of an algorithm or a subspace method."""

    kind: ClassVar[str]  # the name of its member in the protobuf oneof

    def get_values(self) -> dict[str, object]:
        """Return each parameter's value, by name."""
        return {parameter.name: getattr(self, parameter.name) for parameter in dataclasses.fields(self)}

    def fields(self) -> dict[str, object]:
        """Return the field values of the corresponding protobuf message."""
        return self.get_values()


@dataclass(frozen=True)
class Algorithm(Parameters):
    """An algorithm that clusters rows on all columns."""

    default_metric: ClassVar[Metric] = "euclidean"


@dataclass(frozen=True)
class SubspaceMethod(Parameters):
    """A method that finds clusters in subsets of the columns."""


@dataclass(frozen=True)
class KMeans(Algorithm):
    """k-means. `init` names an initialization, or holds `k` initial centers.

    The columns of a data frame of centers are matched by name.
    """

    kind = "kmeans"
    k: int | None = field(default=None, metadata=_K)
    _: KW_ONLY
    init: Initialization | TableLike | Table | None = field(
        default=None, metadata=_create_metadata("The initialization.", Initialization)
    )
    restarts: int | None = field(default=None, metadata=_RESTARTS)
    max_iterations: int | None = field(default=None, metadata=_MAX_ITERATIONS)
    tolerance: float | None = field(default=None, metadata=_TOLERANCE)
    metric: KMeansMetric | None = field(
        default=None, metadata=_create_metadata(_METRIC["help"], KMeansMetric)
    )
    seed: int | None = field(default=None, metadata=_SEED)

    def fields(self) -> dict[str, object]:
        if self.init is None or isinstance(self.init, str):
            return self.get_values()
        try:
            centers = self.init if isinstance(self.init, Table) else convert_untyped_table(self.init)
        except InvalidArgument as error:
            message = (
                f"init must be the name of an initialization, or a 2-D array or table of centers: {error}"
            )
            raise InvalidArgument(message, parameter="init") from None
        # A date or an id is never a feature, and its placeholder's NaN would be rejected.
        is_used = [column.kind not in EXCLUDED_KINDS for column in centers.columns]
        values = centers.values[:, is_used] if is_used else centers.values
        fields = self.get_values() | {"init": None, "centers": np.array(values, np.float64, order="C")}
        columns = list(itertools.compress(centers.columns, is_used))
        # A data frame made from an array is named "0", "1" and so on, which says nothing but the position.
        if columns != [Column(str(index)) for index in range(len(columns))]:
            fields["center_columns"] = columns
        return fields


@dataclass(frozen=True)
class KMedoids(Algorithm):
    """FasterPAM on any metric. `sample` selects CLARA on samples of that many rows, which is approximate."""

    kind = "kmedoids"
    k: int | None = field(default=None, metadata=_K)
    metric: Metric | None = field(default=None, metadata=_METRIC)
    sample: int | None = field(
        default=None, metadata=_create_metadata("Search samples of this many rows (CLARA).")
    )
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class BisectingKMeans(Algorithm):
    """Splits the cluster with the largest "variance" or "size" by 2-means, until there are `k`."""

    kind = "bisecting_kmeans"
    k: int | None = field(default=None, metadata=_K)
    split: SplitCriterion | None = field(
        default=None, metadata=_create_metadata("Selects the cluster to split next.", SplitCriterion)
    )
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class Agglomerative(Algorithm):
    """Hierarchical clustering by `linkage`, cut at `k` clusters or at the distance `threshold`."""

    kind = "agglomerative"
    linkage: Linkage | None = field(
        default=None, metadata=_create_metadata("The distance between clusters.", Linkage)
    )
    k: int | None = field(default=None, metadata=_K)
    threshold: float | None = field(
        default=None,
        metadata=_create_metadata("Cut the tree at this distance.", is_distance=True, replaces_k=True),
    )
    metric: Metric | None = field(default=None, metadata=_METRIC)


@dataclass(frozen=True)
class GaussianMixture(Algorithm):
    """A mixture of `k` Gaussians, fitted by expectation-maximization."""

    kind = "gaussian_mixture"
    k: int | None = field(default=None, metadata=_K)
    covariance: CovarianceType | None = field(
        default=None, metadata=_create_metadata("The covariance type.", CovarianceType)
    )
    regularization: float | None = field(default=None, metadata=_REGULARIZATION)
    max_iterations: int | None = field(default=None, metadata=_MAX_ITERATIONS)
    tolerance: float | None = field(default=None, metadata=_TOLERANCE)
    seed: int | None = field(default=None, metadata=_SEED)
    restarts: int | None = field(default=None, metadata=_RESTARTS)


@dataclass(frozen=True)
class Dbscan(Algorithm):
    """Exact DBSCAN. A core row has `min_points` rows within `eps`, itself included."""

    kind = "dbscan"
    eps: float = field(metadata=_EPS)
    min_points: int | None = field(default=None, metadata=_MIN_POINTS)
    metric: Metric | None = field(default=None, metadata=_METRIC)


@dataclass(frozen=True)
class Cobweb(Algorithm):
    """A concept tree over categorical, numeric and missing values. Labels are its concepts at `depth`."""

    kind = "cobweb"
    default_metric = "gower"
    acuity: float | None = field(
        default=None, metadata=_create_metadata("The minimum standard deviation.", is_distance=True)
    )
    cutoff: float | None = field(
        default=None, metadata=_create_metadata("The minimum category utility that splits a concept.")
    )
    depth: int | None = field(
        default=None, metadata=_create_metadata("The level of the tree that gives the labels.")
    )


@dataclass(frozen=True)
class Hdbscan(Algorithm):
    """Exact HDBSCAN*: clusters of any shape and density, and noise. `min_points` counts the row itself."""

    kind = "hdbscan"
    min_cluster_size: int | None = field(default=None, metadata=_MIN_CLUSTER_SIZE)
    min_points: int | None = field(
        default=None,
        metadata=_create_metadata("The number of rows within a core distance, the row included."),
    )
    metric: SpanningTreeMetric | None = field(default=None, metadata=_SPANNING_TREE_METRIC)
    selection: ClusterSelection | None = field(
        default=None,
        metadata=_create_metadata("Selects the most stable clusters, or the leaves.", ClusterSelection),
    )
    assign_noise: bool | None = field(default=None, metadata=_create_metadata("Give every row a cluster."))


@dataclass(frozen=True)
class Lumbermark(Algorithm):
    """`k` clusters of any shape, cut from the mutual-reachability spanning tree."""

    kind = "lumbermark"
    k: int | None = field(default=None, metadata=_K)
    metric: SpanningTreeMetric | None = field(default=None, metadata=_SPANNING_TREE_METRIC)


@dataclass(frozen=True)
class Spectral(Algorithm):
    """Spectral clustering of the graph that connects each row to its nearest `neighbors`."""

    kind = "spectral"
    k: int | None = field(default=None, metadata=_K)
    neighbors: int | None = field(
        default=None, metadata=_create_metadata("The number of neighbors in the graph, the row included.")
    )
    metric: SpectralMetric | None = field(
        default=None, metadata=_create_metadata(_METRIC["help"], SpectralMetric)
    )
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class MixedMixture(Algorithm):
    """A mixture of `k` components over numeric and categorical columns. Missing values are marginalized."""

    kind = "mixed_mixture"
    default_metric = "gower"
    k: int | None = field(default=None, metadata=_K)
    restarts: int | None = field(default=None, metadata=_RESTARTS)
    regularization: float | None = field(default=None, metadata=_REGULARIZATION)
    max_iterations: int | None = field(default=None, metadata=_MAX_ITERATIONS)
    tolerance: float | None = field(default=None, metadata=_TOLERANCE)
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class AutoCluster(Algorithm):
    """Chooses the preprocessing (unless `scale` or `missing` is given), the algorithm and `k`."""

    kind = "auto_cluster"
    k: int | None = field(default=None, metadata=_K)
    min_cluster_size: int | None = field(default=None, metadata=_MIN_CLUSTER_SIZE)
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class Auto(SubspaceMethod):
    """Needs no parameters, and returns only the statistically significant clusters."""

    kind = "auto"
    seed: int | None = field(default=None, metadata=_SEED)


@dataclass(frozen=True)
class DynamicEps(SubspaceMethod):
    """Derives an `eps` for each subspace from its diameter."""

    kind = "dynamic_eps"
    min_points: int | None = field(default=None, metadata=_MIN_POINTS)
    variant: DynamicEpsVariant | None = field(
        default=None, metadata=_create_metadata("How a subspace is partitioned.", DynamicEpsVariant)
    )
    delta: float | None = field(
        default=None, metadata=_create_metadata("The step by which mdc raises eps, as a fraction of it.")
    )
    max_growth: float | None = field(
        default=None, metadata=_create_metadata("The maximum factor by which mdc raises eps.")
    )


@dataclass(frozen=True)
class Subclu(SubspaceMethod):
    """DBSCAN in every subspace, with one `eps`."""

    kind = "subclu"
    eps: float = field(metadata=_EPS)
    min_points: int | None = field(default=None, metadata=_MIN_POINTS)


# In order of definition, which is the command line's order of preference when no name is given.
ALGORITHM_TYPES = tuple(Algorithm.__subclasses__())
METHOD_TYPES = tuple(SubspaceMethod.__subclasses__())


def get_scoring_metric(algorithm: Algorithm) -> str:
    """Return the metric by which the algorithm's clusters are scored."""
    return str(algorithm.get_values().get("metric") or algorithm.default_metric)
