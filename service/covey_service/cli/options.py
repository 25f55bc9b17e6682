"""Options that several commands share, and groups of options that a command receives as one argument."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, get_args

import typer

from covey.errors import InvalidArgument

JsonOption = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]
TopOption = Annotated[int, typer.Option(min=0, metavar="N", help="List this many clusters; 0 lists all.")]
DEFAULT_TOP = 20
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A stored model's name or id.")]


def create_option(
    metavar: str, help: str, *flags: str, envvar: str | None = None, minimum: int | None = None
) -> object:
    """Return the Typer annotation of an option. Without `flags`, the parameter's name gives the flag."""
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False, envvar=envvar, min=minimum)


WeightOption = Annotated[
    str | None, create_option("COLUMN", "Exclude this column, and weight each row by it.")
]


def to_kebab_case(name: str) -> str:
    return name.replace("_", "-")


def format_flag(name: str) -> str:
    """Return the flag of the parameter `name`: "-k" for k, "--min-points" for min_points."""
    return f"-{name}" if len(name) == 1 else f"--{to_kebab_case(name)}"


def split_values(values: Sequence[str] | None, atomic_values: Sequence[str] = ()) -> list[str]:
    """Return the items of a repeatable, comma-separated option. Any of `atomic_values` keeps its commas."""
    groups = ([value] if value in atomic_values else value.split(",") for value in values or ())
    return [item.strip() for items in groups for item in items if item.strip()]


def reject_options(problem: str, **options: object) -> None:
    """Raise "--flag `problem`" for the first of `options` that is set. Each keyword is an option's name."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InvalidArgument(f"{format_flag(name)} {problem}", parameter=name)


@dataclass(frozen=True, eq=False)
class OptionGroup:
    """Typer `parameters`, and the `factory` that combines their values, which it takes as keywords."""

    parameters: Sequence[inspect.Parameter]
    factory: Callable[..., object]


def _find_option_group(annotation: object) -> OptionGroup | None:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return OptionGroup(list(inspect.signature(annotation).parameters.values()), annotation)
    return next((extra for extra in get_args(annotation) if isinstance(extra, OptionGroup)), None)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` so that Typer sees the members of each option group in place of the group.

    A parameter is a group if its type is a dataclass, whose fields are then the options, or if it is
    `Annotated` with an `OptionGroup`.
    """
    groups: dict[str, OptionGroup] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if group := _find_option_group(parameter.annotation):
            groups[name] = group
        members = group.parameters if group else [parameter]
        parameters += [member.replace(kind=member.KEYWORD_ONLY) for member in members]

    @functools.wraps(command)
    def call_command(**values: object) -> None:
        group_values = {
            name: group.factory(**{member.name: values.pop(member.name) for member in group.parameters})
            for name, group in groups.items()
        }
        command(**group_values, **values)

    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command
