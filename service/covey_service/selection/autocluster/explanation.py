"""The sentences that explain AutoCluster's choice."""

from collections.abc import Iterator

import numpy as np

from covey.tables.table import is_named
from covey.tables.typed_columns import is_binary
from covey_service.selection.autocluster.configuration import SampleFit

_MAX_LISTED_COLUMNS = 5
_ALGORITHM_NAMES = {
    "kmeans": "k-means",
    "gaussian_mixture": "a Gaussian mixture",
    "mixed_mixture": "a latent class mixture",
    "spectral": "spectral clustering",
    "lumbermark": "Lumbermark",
    "hdbscan": "HDBSCAN",
}
_SCALE_DESCRIPTIONS = {
    "none": "The columns were used unscaled",
    "standard": "The numeric columns were standardized",
    "minmax": "The numeric columns were scaled from 0 to 1",
    "robust": "The numeric columns were scaled by their interquartile ranges",
    "auto": "The numeric columns were standardized",
}


def iter_reasons(
    fit: SampleFit, cluster_count: int, choice_reason: str, has_structure: bool
) -> Iterator[str]:
    if not has_structure:
        yield "One unimodal distribution explains the table as well, so the clusters merely divide it."
    yield f"Chose {_ALGORITHM_NAMES[fit.configuration.kind]} with {cluster_count} clusters. {choice_reason}"
    if not is_binary(fit.sample.table.values[:, fit.encoding.categories == 0]):
        yield _SCALE_DESCRIPTIONS[fit.configuration.scale] + _describe_logarithms(fit) + "."
    if np.isnan(fit.sample.table.values).any():
        yield "A missing value was replaced by its column's median, or its most frequent category."
    if isolated_count := fit.sample.drawn_count - len(fit.sample.rows):
        yield f"Isolated rows ({isolated_count}) were left out of the fit, and then assigned like the others."


def _describe_logarithms(fit: SampleFit) -> str:
    transform, columns = fit.encoding.column_transform, fit.encoding.columns
    indices = np.flatnonzero(transform.directions) if transform else ()
    if not len(indices):
        return ""
    if len(indices) > _MAX_LISTED_COLUMNS or not is_named(columns):
        return f", after a logarithm removed the skew of {len(indices)} of them"
    return f", after a logarithm removed the skew of {', '.join(columns[index].name for index in indices)}"
