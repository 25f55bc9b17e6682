"""The `covey models` commands that list and change what a name points to."""

import re
from contextlib import suppress
from typing import Annotated

import typer

import covey
from covey.results.display import format_count
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.commands.models import describe_models
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.json_output import serialize_model_info
from covey_service.cli.model_output import describe_model
from covey_service.cli.options import DEFAULT_TOP, JsonOption, ModelArgument, TopOption, expand_option_groups

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")]


@expand_option_groups
def list_versions(*, name: NameArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """List the models that a name has pointed to, newest first."""
    current_id = None
    with connection.open_client() as client:
        versions = client.list_versions(name)
        with suppress(covey.NotFound, covey.DataLoss):  # the list is how one finds a version to roll back to
            current_id = client.get_model(name).id
    output = describe_models(versions)
    output.heading = f"{format_count(len(versions), 'version')} of {name}"
    table = {heading: cells for heading, cells in output.tables[0].items() if heading != "name"}
    output.tables = [
        {**table, "current": ["yes" if version.id == current_id else "" for version in versions]}
    ]
    output.json_fields["current"] = current_id
    output.print_result(as_json)


@expand_option_groups
def set_alias(
    *, name: NameArgument, model: ModelArgument, as_json: JsonOption = False, connection: ConnectionOptions
) -> None:
    """Point a name at a stored model, for example to roll back."""
    with connection.open_client() as client:
        info = client.set_alias(name, model)
    CommandOutput(f"{name} now points to model {info.id}", serialize_model_info(info)).print_result(as_json)


@expand_option_groups
def rename_clusters(
    *,
    model: ModelArgument,
    assignments: Annotated[
        list[str], typer.Argument(metavar="ID=NAME...", help="Such as 0=Dormant. An empty NAME removes it.")
    ],
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    connection: ConnectionOptions,
) -> None:
    """Store a copy of a model with names for its clusters, and move the model's name to it."""
    names = _parse_assignments(assignments)
    with connection.open_client() as client:
        renamed = client.rename_clusters(model, names)
    if connection.server is None and not renamed.name:
        message = f"without --server only named models are stored: give {model} a name with set-alias first"
        raise covey.FailedPrecondition(message)
    describe_model(renamed, top).print_result(as_json)


def _parse_assignments(assignments: list[str]) -> dict[int, str]:
    names: dict[int, str] = {}
    for assignment in assignments:
        if not (match := re.fullmatch(r"(\d{1,9})=(.*)", assignment, re.DOTALL)):
            raise typer.BadParameter(f'expected ID=NAME, such as "3=Big spenders", not {assignment!r}')
        if names.setdefault(int(match[1]), match[2]) != match[2]:
            raise typer.BadParameter(f"cluster {match[1]} is given two names")
    return names
