"""A configuration that AutoCluster can choose, and its fit on a sample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from covey.tables.table import Table
from covey_service.engines.base import ClusteringEngine, FitResult
from covey_service.engines.hdbscan import HdbscanEngine
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.lumbermark import LumbermarkEngine
from covey_service.engines.mixed_mixture import MixedMixtureEngine
from covey_service.engines.mixture import GaussianMixtureEngine
from covey_service.engines.spectral import SpectralEngine
from covey_service.preprocessing.encoding import EncodedTable, Encoding
from covey_service.runtime.arrays import Array, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_range
from covey_service.selection.autocluster.sample import Sample, draw_sample

# By kind, simplest first. SQL can express the first three.
ENGINE_CLASSES: dict[str, type[ClusteringEngine]] = {
    "kmeans": KMeansEngine,
    "gaussian_mixture": GaussianMixtureEngine,
    "mixed_mixture": MixedMixtureEngine,
    "spectral": SpectralEngine,
    "lumbermark": LumbermarkEngine,
    "hdbscan": HdbscanEngine,
}


@dataclass(frozen=True)
class AutoClusterOptions:
    """The fields of the `AutoCluster` message."""

    k: int | None = None
    min_cluster_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in (("k", self.k), ("min_cluster_size", self.min_cluster_size)):
            if value is not None:
                require_range(name, value, 1)
        require_range("seed", self.seed, 0)

    def draw_sample(self, table: Table, weights: Floats | None, missing: str | None) -> Sample:
        return draw_sample(table, weights, missing == "skip", self.k, self.min_cluster_size, self.seed)


@dataclass(frozen=True)
class Configuration:
    kind: str
    parameters: Mapping[str, bool | int | float | str | Array]
    scale: str
    missing: str | None

    def create_engine(self) -> ClusteringEngine:
        message = f"the algorithm of an alternative is one of {', '.join(ENGINE_CLASSES)}, not {self.kind}"
        require(self.kind in ENGINE_CLASSES, message, parameter="algorithm")
        return ENGINE_CLASSES[self.kind](**self.parameters)


@dataclass(frozen=True)
class SampleFit:
    configuration: Configuration
    engine: ClusteringEngine
    encoding: Encoding
    encoded: EncodedTable  # the rows of `sample`
    result: FitResult
    sample: Sample


def encode_sample(
    sample: Sample, scale: str, missing: str | None, accepts_categories: bool, execution: ExecutionContext
) -> tuple[Encoding, EncodedTable]:
    values = sample.table.values
    is_empty = np.isnan(values).all(axis=0)
    if is_empty.any():  # its few values, if any, are outside the sample
        values = np.where(is_empty, 0, values)
    return Encoding.fit_transform(
        replace(sample.table, values=values), scale, missing, accepts_categories, execution
    )


def fit_sample(sample: Sample, configuration: Configuration, execution: ExecutionContext) -> SampleFit:
    engine = configuration.create_engine()
    encoding, encoded = encode_sample(
        sample, configuration.scale, configuration.missing, engine.accepts_categories, execution
    )
    return SampleFit(
        configuration, engine, encoding, encoded, engine.fit(encoded.features, execution), sample
    )


def fit_configuration(
    table: Table,
    configuration: Configuration,
    options: AutoClusterOptions,
    weights: Floats | None,
    execution: ExecutionContext,
) -> SampleFit:
    """Fit `configuration` on the sample that a search with `options` would use."""
    return fit_sample(options.draw_sample(table, weights, configuration.missing), configuration, execution)


def predict_labels(fit: SampleFit, table: Table, execution: ExecutionContext) -> Ints:
    features = fit.encoding.transform(table.values, None, execution).features
    return fit.engine.create_predictor(fit.result.state)(features.values, execution).labels.astype(np.int64)
