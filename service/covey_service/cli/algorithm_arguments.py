"""Turns the options of `fit` and `select-k` into the SDK's algorithm and preprocessing."""

import dataclasses

import covey
from covey.algorithms import ALGORITHM_TYPES, Metric, get_scoring_metric
from covey.results.display import format_list
from covey_service.cli.algorithm_options import ParameterOptions, get_parameter_specs
from covey_service.cli.input_data import SCALE_INVARIANT_METRICS, InputData, read_input
from covey_service.cli.options import reject_options, to_kebab_case

_EUCLIDEAN_ONLY_LINKAGES = (None, "ward", "centroid")
# The parameters that a heading shows, and the noun that follows each value.
_HEADING_PARAMETERS = {"linkage": "linkage", "covariance": "covariance", "metric": "distance"}


def build_algorithm(
    options: ParameterOptions, data: InputData, sweeps_k: bool, centers_file: str | None = None
) -> tuple[covey.Algorithm, InputData, list[str]]:
    """Return the algorithm of `options`, `data` with its preprocessing, and notes on the defaults.

    The default is AutoCluster, unless it lacks a given parameter or a sweep is to choose k.
    """
    values = dict(options.values)
    if centers_file is not None:
        reject_options("cannot be used with --centers: both initialize k-means", init=values.get("init"))
        centers = read_input(centers_file).match_columns(data.table.columns).values
        values = {"k": len(centers), **values, "init": centers}
    is_default = options.type_name is None and values.keys() <= get_parameter_specs(covey.AutoCluster).keys()
    types = [covey.AutoCluster] if is_default and not sweeps_k else ALGORITHM_TYPES
    algorithm = dataclasses.replace(options, values=values).build_parameters(types)
    notes: list[str] = []
    if isinstance(algorithm, covey.AutoCluster):
        return algorithm, data, notes
    if "metric" not in values:
        algorithm = _set_categorical_metric(algorithm, data.default_metric)
    if is_default:
        notes.append("The algorithm is k-means; --algorithm names another.")
    categorical_names = [column.name for column in data.table.columns if column.categories]
    if categorical_names and get_scoring_metric(algorithm) not in SCALE_INVARIANT_METRICS:
        notes.append(f"Each category of {format_list(categorical_names, 8)} counted as a 0/1 column.")
        if is_default:
            data = dataclasses.replace(data, missing=data.missing or "impute")
    if isinstance(algorithm, covey.KMedoids) and 0 < (algorithm.sample or 0) < data.input_table.row_count:
        notes.append(
            f"Medoids were sought in seeded samples of {algorithm.sample:,} rows, which is approximate."
        )
    return algorithm, data.resolve_scale_for(algorithm), notes


def _set_categorical_metric(algorithm: covey.Algorithm, metric: Metric) -> covey.Algorithm:
    """Return `algorithm` with `metric` if that is Hamming or Gower and the algorithm supports it."""
    if metric == "euclidean":
        return algorithm
    if isinstance(algorithm, covey.KMeans) and metric == "hamming":
        return dataclasses.replace(algorithm, metric="hamming")
    if isinstance(algorithm, covey.KMedoids):
        return dataclasses.replace(algorithm, metric=metric)
    if isinstance(algorithm, covey.Agglomerative) and algorithm.linkage not in _EUCLIDEAN_ONLY_LINKAGES:
        return dataclasses.replace(algorithm, metric=metric)
    return algorithm


def format_algorithm(algorithm: covey.Algorithm) -> str:
    """Return a name such as "agglomerative with ward linkage"."""
    values = algorithm.get_values()
    details = [
        f"{to_kebab_case(str(values[name]))} {noun}"
        for name, noun in _HEADING_PARAMETERS.items()
        if values.get(name)
    ]
    return to_kebab_case(algorithm.kind) + (f" with {' and '.join(details)}" if details else "")
