"""Creates the engine of each algorithm and subspace method."""

import functools
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from covey.tables.table import Column
from covey_service.engines.base import ClusteringEngine
from covey_service.engines.subspace.base import SubspaceEngine
from covey_service.runtime.arrays import Array
from covey_service.runtime.validation import require

# Each key is a field of the `Algorithm` or `SubspaceMethod` message. An engine is imported on first use,
# so a command loads only the kernels that it needs.
ENGINES = {
    "kmeans": "covey_service.engines.kmeans:KMeansEngine",
    "bisecting_kmeans": "covey_service.engines.bisecting:BisectingKMeansEngine",
    "kmedoids": "covey_service.engines.kmedoids:KMedoidsEngine",
    "agglomerative": "covey_service.engines.agglomerative:AgglomerativeEngine",
    "gaussian_mixture": "covey_service.engines.mixture:GaussianMixtureEngine",
    "mixed_mixture": "covey_service.engines.mixed_mixture:MixedMixtureEngine",
    "dbscan": "covey_service.engines.dbscan:DbscanEngine",
    "hdbscan": "covey_service.engines.hdbscan:HdbscanEngine",
    "lumbermark": "covey_service.engines.lumbermark:LumbermarkEngine",
    "cobweb": "covey_service.engines.cobweb:CobwebEngine",
    "spectral": "covey_service.engines.spectral:SpectralEngine",
    "auto": "covey_service.engines.subspace.auto:AutoEngine",
    "subclu": "covey_service.engines.subspace.subclu:SubcluEngine",
    "dynamic_eps": "covey_service.engines.subspace.dynamic_eps:DynamicEpsEngine",
}


@dataclass(frozen=True)
class EngineSpec:
    """An algorithm as the caller configured it. The engine has the defaults of the other parameters."""

    kind: str  # a key of `ENGINES`
    parameters: Mapping[str, bool | int | float | str | Array]
    center_columns: tuple[Column, ...] = ()  # of the parameter "centers", if they have names


@functools.cache
def load_engine_class(kind: str) -> type[ClusteringEngine | SubspaceEngine]:
    return cast(type[ClusteringEngine | SubspaceEngine], pkgutil.resolve_name(ENGINES[kind]))


def create_clustering_engine(spec: EngineSpec) -> ClusteringEngine:
    """Return the engine of a clustering algorithm. Raises `InvalidArgument` for an invalid parameter."""
    require(spec.kind in ENGINES, f"{spec.kind} can only be the algorithm of a fit", parameter="algorithm")
    return cast(ClusteringEngine, load_engine_class(spec.kind)(**spec.parameters))


def create_subspace_engine(spec: EngineSpec) -> SubspaceEngine:
    """Return the engine of a subspace method. Raises `InvalidArgument` for an invalid parameter."""
    return cast(SubspaceEngine, load_engine_class(spec.kind)(**spec.parameters))
