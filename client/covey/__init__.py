"""The SDK of Covey, a clustering service. Start with `Client("host:50051")` or `Client.local()`."""

from covey.algorithms import (
    Agglomerative,
    Algorithm,
    Auto,
    AutoCluster,
    BisectingKMeans,
    Cobweb,
    Dbscan,
    DynamicEps,
    GaussianMixture,
    Hdbscan,
    KMeans,
    KMedoids,
    Lumbermark,
    MixedMixture,
    Spectral,
    Subclu,
    SubspaceMethod,
)
from covey.async_client import AsyncClient
from covey.client import Client
from covey.errors import (
    Cancelled,
    CoveyError,
    DataLoss,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Reason,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from covey.predict_session import AsyncPredictSession, PredictSession
from covey.results.drift import Drift, DriftFinding
from covey.results.model import Model, Tree
from covey.results.prediction import Prediction
from covey.results.profile import Profile, Trait
from covey.results.provenance import Alternative, Changes
from covey.results.rules import Rule, RuleCondition, Rules
from covey.results.scores import Contingency, Evaluation, Scores
from covey.results.search import Condition, SearchResult, SubspaceCluster
from covey.results.stored import Dataset, Job, ModelInfo, Progress
from covey.results.sweep import Sweep, Trial
from covey.tables.table import Column, ColumnKind, Parquet, Table
from covey.transport.tls import Tls
from covey.version import __version__

__all__ = [
    "Agglomerative",
    "Algorithm",
    "Alternative",
    "AsyncClient",
    "AsyncPredictSession",
    "Auto",
    "AutoCluster",
    "BisectingKMeans",
    "Cancelled",
    "Changes",
    "Client",
    "Cobweb",
    "Column",
    "ColumnKind",
    "Condition",
    "Contingency",
    "CoveyError",
    "DataLoss",
    "Dataset",
    "Dbscan",
    "DeadlineExceeded",
    "Drift",
    "DriftFinding",
    "DynamicEps",
    "Evaluation",
    "FailedPrecondition",
    "GaussianMixture",
    "Hdbscan",
    "InvalidArgument",
    "Job",
    "KMeans",
    "KMedoids",
    "Lumbermark",
    "MixedMixture",
    "Model",
    "ModelInfo",
    "NotFound",
    "Parquet",
    "PermissionDenied",
    "PredictSession",
    "Prediction",
    "Profile",
    "Progress",
    "Reason",
    "ResourceExhausted",
    "Rule",
    "RuleCondition",
    "Rules",
    "Scores",
    "SearchResult",
    "Spectral",
    "Subclu",
    "SubspaceCluster",
    "SubspaceMethod",
    "Sweep",
    "Table",
    "Tls",
    "Trait",
    "Tree",
    "Trial",
    "Unauthenticated",
    "Unavailable",
    "__version__",
]
