"""The options that select an algorithm or a subspace method, derived from the SDK's dataclasses."""

import dataclasses
import inspect
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar, cast, get_args

from covey.algorithms import ALGORITHM_TYPES, METHOD_TYPES, AutoCluster, ParameterMetadata, Parameters
from covey.errors import InvalidArgument
from covey_service.cli.options import OptionGroup, create_option, format_flag, to_kebab_case

ParametersT = TypeVar("ParametersT", bound=Parameters)
_METAVARS: dict[type, str] = {bool: "", int: "N", float: "X", str: "NAME"}


@dataclass(frozen=True)
class ParameterSpec:
    """One field of an SDK dataclass."""

    value_type: type  # of the option
    is_required: bool
    metadata: ParameterMetadata


def get_parameter_specs(parameters_type: type[Parameters]) -> dict[str, ParameterSpec]:
    specs = {}
    for field in dataclasses.fields(parameters_type):
        metadata = cast(ParameterMetadata, field.metadata)
        member_types = (str,) if metadata["choices"] else get_args(field.type) or (field.type,)
        value_type = next(member for member in _METAVARS if member in member_types)
        specs[field.name] = ParameterSpec(value_type, field.default is dataclasses.MISSING, metadata)
    return specs


def _get_set_specs(parameters: Parameters) -> dict[str, ParameterSpec]:
    values = parameters.get_values()
    return {
        name: spec for name, spec in get_parameter_specs(type(parameters)).items() if values[name] is not None
    }


def find_distance_flag(parameters: Parameters) -> str | None:
    """Return the flag of a parameter that is set and is in the table's units, if there is one."""
    specs = _get_set_specs(parameters)
    return next((format_flag(name) for name, spec in specs.items() if spec.metadata["is_distance"]), None)


def can_sweep_k(parameters_type: type[Parameters]) -> bool:
    """Whether the algorithm has a k, and does not choose it by itself."""
    return "k" in get_parameter_specs(parameters_type) and parameters_type is not AutoCluster


def is_k_undetermined(parameters: Parameters) -> bool:
    """Whether the algorithm needs a k, and no parameter that is set determines it."""
    specs = _get_set_specs(parameters)
    is_determined = "k" in specs or any(spec.metadata["replaces_k"] for spec in specs.values())
    return can_sweep_k(type(parameters)) and not is_determined


def list_flags(parameters: Parameters) -> list[str]:
    """Return the command-line arguments that set the parameters of `parameters`."""
    arguments = []
    for name, value in parameters.get_values().items():
        if isinstance(value, bool):
            arguments.append(format_flag(name if value else f"no_{name}"))
        elif value is not None:
            arguments += [format_flag(name), to_kebab_case(str(value))]
    return arguments


def _format_type_names(types: Iterable[type[Parameters]]) -> str:
    return ", ".join(to_kebab_case(parameters_type.kind) for parameters_type in types)


def _normalize_type_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


@dataclass(frozen=True)
class ParameterOptions:
    """What the user gave for an algorithm or a method."""

    selector: str  # the option that names the type: "algorithm" or "method"
    type_name: str | None  # that option's value
    values: Mapping[str, object]  # the parameters that are set

    def build_parameters(self, types: Sequence[type[ParametersT]]) -> ParametersT:
        """Instantiate the named one of `types`, or else the first that best matches the set parameters."""
        owners = {
            name: [owner for owner in types if name in get_parameter_specs(owner)] for name in self.values
        }

        def score_match(candidate: type[ParametersT]) -> tuple[float, int]:
            """A parameter counts for more the fewer types have it. Valid choices break a tie."""
            specs = {name: spec for name, spec in get_parameter_specs(candidate).items() if name in owners}
            valid_count = sum(
                isinstance(value := self.values[name], str) and value in spec.metadata["choices"]
                for name, spec in specs.items()
            )
            return math.fsum(1 / len(owners[name]) for name in specs), valid_count

        selected = max(types, key=score_match) if self.type_name is None else self.find_type(types)
        selected_name, specs = to_kebab_case(selected.kind), get_parameter_specs(selected)
        arguments: dict[str, object] = {}
        for name, value in self.values.items():
            if name not in specs:
                raise InvalidArgument(
                    f"{selected_name} has no {format_flag(name)}, "
                    f"which belongs to {_format_type_names(owners[name])}",
                    parameter=name,
                )
            choices = {to_kebab_case(choice): choice for choice in specs[name].metadata["choices"]}
            arguments[name] = choices.get(value, value) if isinstance(value, str) else value
        for name, spec in specs.items():
            if spec.is_required and name not in arguments:
                raise InvalidArgument(f"{selected_name} needs {format_flag(name)}", parameter=name)
        return selected(**arguments)

    def find_type(self, types: Sequence[type[ParametersT]]) -> type[ParametersT]:
        for candidate in types:
            if _normalize_type_name(candidate.kind) == _normalize_type_name(self.type_name or ""):
                return candidate
        raise InvalidArgument(
            f"{format_flag(self.selector)} must be one of {_format_type_names(types)}, "
            f"not {self.type_name!r}",
            parameter=self.selector,
        )


def _declare_option(name: str, value_type: type, metavar: str, help: str) -> inspect.Parameter:
    flags = (f"-{name}", f"--{name}") if len(name) == 1 else ()
    annotation = Annotated[value_type | None, create_option(metavar, help, *flags)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _declare_parameter_option(
    name: str, specs: Mapping[type[Parameters], ParameterSpec]
) -> inspect.Parameter:
    """Return one option for the parameter `name` of all the types in `specs`."""
    owners_by_help = defaultdict[str, list[type[Parameters]]](list)
    for owner, spec in specs.items():
        choices = ", ".join(map(to_kebab_case, spec.metadata["choices"]))
        owners_by_help[spec.metadata["help"] + (f" One of {choices}." if choices else "")].append(owner)
    help = " ".join(f"{_format_type_names(owners)}: {text}" for text, owners in owners_by_help.items())
    spec = next(iter(specs.values()))
    metavar = "DISTANCE" if spec.metadata["is_distance"] else _METAVARS[spec.value_type]
    return _declare_option(name, spec.value_type, metavar, help)


def create_option_group(
    selector: str, default_help: str, types: Collection[type[Parameters]], *, sweeps_k: bool = False
) -> OptionGroup:
    """Return the option `selector`, which names one of `types`, and an option for each of their parameters.

    `default_help` says which type is used if none is named. `sweeps_k` omits the options that determine k.
    """
    specs_by_name = defaultdict[str, dict[type[Parameters], ParameterSpec]](dict)
    for owner in types:
        for name, spec in get_parameter_specs(owner).items():
            if not (sweeps_k and (name == "k" or spec.metadata["replaces_k"])):
                specs_by_name[name][owner] = spec

    def collect_options(**values: object) -> ParameterOptions:
        type_name = cast(str | None, values.pop(selector))
        set_values = {name: value for name, value in values.items() if value is not None}
        return ParameterOptions(selector, type_name, set_values)

    options = [
        _declare_option(selector, str, "NAME", f"One of {_format_type_names(types)}. {default_help}"),
        *(_declare_parameter_option(name, specs) for name, specs in specs_by_name.items()),
    ]
    return OptionGroup(options, collect_options)


FitOptions = Annotated[
    ParameterOptions,
    create_option_group(
        "algorithm", "By default auto-cluster, or the first that has the given parameters.", ALGORITHM_TYPES
    ),
]
_FIRST_MATCH_HELP = "By default, the first that has the given parameters."
SelectKOptions = Annotated[
    ParameterOptions,
    create_option_group(
        "algorithm", _FIRST_MATCH_HELP, [*filter(can_sweep_k, ALGORITHM_TYPES)], sweeps_k=True
    ),
]
MethodOptions = Annotated[
    ParameterOptions,
    create_option_group("method", _FIRST_MATCH_HELP, METHOD_TYPES),
]
