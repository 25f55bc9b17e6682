"""AutoCluster's alternatives as flags of `covey fit`, and back."""

import dataclasses

import covey
from covey.algorithms import ALGORITHM_TYPES
from covey_service.cli.algorithm_options import ParameterOptions, get_parameter_specs, list_flags
from covey_service.cli.options import to_kebab_case

_SEARCH_PARAMETERS = ("min_cluster_size", "seed")  # AutoCluster's own, which also apply to the final fit


def list_alternative_flags(alternative: covey.Alternative) -> list[str]:
    """Return the arguments that `build_alternative` turns into `alternative`."""
    algorithm = alternative.algorithm
    own_names = get_parameter_specs(type(algorithm))
    if algorithm.get_values().get("seed") == 0 and not alternative.options.seed:  # the default
        algorithm = dataclasses.replace(algorithm, seed=None)  # type: ignore[call-arg]
    search_values = {name: getattr(alternative.options, name) for name in _SEARCH_PARAMETERS}
    options = covey.AutoCluster(
        **{name: value for name, value in search_values.items() if name not in own_names}
    )
    arguments = ["--alternative", to_kebab_case(algorithm.kind), *list_flags(algorithm), *list_flags(options)]
    arguments += ["--scale", alternative.scale or "none"]
    return arguments + (["--missing", alternative.missing] if alternative.missing else [])


def build_alternative(type_name: str, options: ParameterOptions) -> covey.Alternative:
    """Return the configuration of `--alternative type_name`. The fit gives its scale and missing."""
    named_options = dataclasses.replace(options, selector="alternative", type_name=type_name)
    types = [candidate for candidate in ALGORITHM_TYPES if candidate is not covey.AutoCluster]
    own_names = get_parameter_specs(named_options.find_type(types))
    values = {
        name: value
        for name, value in options.values.items()
        if name in own_names or name not in _SEARCH_PARAMETERS
    }
    algorithm = dataclasses.replace(named_options, values=values).build_parameters(types)
    search_values = {name: options.values.get(name) for name in _SEARCH_PARAMETERS}
    search = ParameterOptions("algorithm", None, search_values).build_parameters([covey.AutoCluster])
    return covey.Alternative(algorithm, None, None, score=0, clusters=0, options=search)
