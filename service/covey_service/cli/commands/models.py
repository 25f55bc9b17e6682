"""The `covey models` commands."""

from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.results.display import format_count
from covey_service.cli.command_output import CommandOutput, describe_resources
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.json_output import serialize_model_info
from covey_service.cli.model_output import describe_model
from covey_service.cli.options import (
    DEFAULT_TOP,
    JsonOption,
    ModelArgument,
    TopOption,
    create_option,
    expand_option_groups,
)
from covey_service.cli.output_options import (
    LabelOutputOptions,
    NameOption,
    TtlOption,
    format_storage_note,
    write_bytes,
)
from covey_service.cli.terminal import TextTable

app = typer.Typer(help="Manage and explain stored models.")
ModelFileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="An exported model.")]


@app.command("list")
@expand_option_groups
def list_models(*, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """List the stored models."""
    with connection.open_client() as client:
        models = client.list_models()
    describe_models(models).print_result(as_json)


def describe_models(models: list[covey.ModelInfo]) -> CommandOutput:
    columns: TextTable = {
        "name": [model.name for model in models],
        "kind": [model.kind for model in models],
        "rows": [model.rows for model in models],
        "clusters": [model.clusters for model in models],
    }
    return describe_resources("model", models, columns, [*map(serialize_model_info, models)])


@app.command("get")
@expand_option_groups
def get_model(
    *,
    model: ModelArgument,
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    connection: ConnectionOptions,
) -> None:
    """Show a model's clusters."""
    with connection.open_client() as client:
        stored_model = client.get_model(model)
    output = describe_model(stored_model, top)
    output.json_fields["column_names"] = [column.name for column in stored_model.columns]
    output.print_result(as_json)


@app.command("cut")
@expand_option_groups
def cut_tree(
    *,
    model: ModelArgument,
    k: Annotated[int | None, create_option("N", "The number of clusters.", "-k", "--k")] = None,
    threshold: Annotated[float | None, create_option("DISTANCE", "Cut the tree at this distance.")] = None,
    label_output: LabelOutputOptions,
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    connection: ConnectionOptions,
) -> None:
    """Cut an agglomerative model's tree at another level, without refitting."""
    if (k is None) == (threshold is None):
        raise covey.InvalidArgument("set exactly one of -k and --threshold", parameter="k")
    with connection.open_client() as client:
        labels = client.cut(model, k=k, threshold=threshold)
        scale = client.get_model(model).scale if threshold is not None else None
    cluster_count = int(labels.max()) + 1
    heading = f"{format_count(cluster_count, 'cluster')} in {format_count(len(labels), 'row')}"
    output = CommandOutput(heading, {"labels": labels})
    output.add_size_table(labels, range(cluster_count), top)
    if scale not in (None, "none"):
        output.notes.append(f"The model has --scale {scale}, so --threshold is in scaled units.")
    label_output.write_labels(len(labels), lambda: {"cluster": labels}, output)
    output.print_result(as_json)


@app.command("delete")
@expand_option_groups
def delete_model(*, model: ModelArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Delete a model."""
    with connection.open_client() as client:
        client.delete_model(model)
    CommandOutput(f"Deleted model {model}", {"deleted": model}).print_result(as_json)


@app.command("export")
@expand_option_groups
def export_model(
    *,
    model: ModelArgument,
    file: ModelFileArgument,
    as_json: JsonOption = False,
    connection: ConnectionOptions,
) -> None:
    """Write a model to a file that any Covey can import."""
    with connection.open_client() as client:
        content = client.export_model(model)
    write_bytes(file, content)
    CommandOutput(f"Wrote {file}", {"file": str(file), "bytes": len(content)}).print_result(as_json)


@app.command("import")
@expand_option_groups
def import_model(
    *,
    file: ModelFileArgument,
    name: NameOption = None,
    ttl: TtlOption = None,
    as_json: JsonOption = False,
    connection: ConnectionOptions,
) -> None:
    """Store an exported model."""
    if connection.server is None and not name:
        message = "set --name: without --server only named models are stored"
        raise covey.InvalidArgument(message, parameter="name")
    try:
        content = file.read_bytes()
    except OSError as error:
        raise covey.InvalidArgument(f"cannot read {file}: {error.strerror}") from None
    with connection.open_client() as client:
        model = client.import_model(content, name=name, ttl=ttl)
    CommandOutput(format_storage_note(model.id, name), serialize_model_info(model.info)).print_result(as_json)
