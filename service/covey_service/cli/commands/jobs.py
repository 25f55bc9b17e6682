"""The `covey jobs` commands."""

from contextlib import AbstractContextManager
from typing import Annotated

import typer

import covey
from covey_service.cli import terminal
from covey_service.cli.command_output import CommandOutput, describe_resources
from covey_service.cli.commands.search import build_search_columns, describe_search
from covey_service.cli.commands.select_k import describe_sweep
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.json_output import serialize_job
from covey_service.cli.model_output import build_model_columns, describe_model
from covey_service.cli.options import DEFAULT_TOP, JsonOption, TopOption, expand_option_groups, reject_options
from covey_service.cli.output_options import LabelOutputOptions

app = typer.Typer(help="Manage the jobs that --detach started on a server.")
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]


def _open_remote_client(connection: ConnectionOptions) -> AbstractContextManager[covey.Client]:
    connection.require_server("covey jobs")
    return connection.open_client()


def _describe_job(job: covey.Job) -> CommandOutput:
    output = CommandOutput(f"Job {job.id} ({job.kind}): {job.state}", serialize_job(job), warning=job.error)
    if job.state == "running":
        output.notes.append(terminal.format_progress(job.progress))
    return output


@app.command("list")
@expand_option_groups
def list_jobs(*, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """List the jobs."""
    with _open_remote_client(connection) as client:
        jobs = client.list_jobs()
    columns = {"kind": [job.kind for job in jobs], "state": [job.state for job in jobs]}
    describe_resources("job", jobs, columns, [*map(serialize_job, jobs)]).print_result(as_json)


@app.command("get")
@expand_option_groups
def get_job(*, job: JobArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Show a job's state."""
    with _open_remote_client(connection) as client:
        _describe_job(client.get_job(job)).print_result(as_json)


@app.command("watch")
@expand_option_groups
def watch_job(*, job: JobArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Wait for a job, and fail unless it succeeds. Ctrl-C leaves it running."""
    with _open_remote_client(connection) as client, terminal.show_progress() as progress:
        finished_job = client.watch_job(job, progress=progress)
    _describe_job(finished_job).print_result(as_json)
    if finished_job.state != "succeeded":
        raise typer.Exit(1)


@app.command("result")
@expand_option_groups
def get_job_result(
    *,
    job: JobArgument,
    label_output: LabelOutputOptions,
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    connection: ConnectionOptions,
) -> None:
    """Wait for a job, and show its result."""
    with _open_remote_client(connection) as client, terminal.show_progress() as progress:
        result = client.job_result(job, progress=progress)
    if isinstance(result, covey.SearchResult):
        output = describe_search(result, top)
        label_output.write_labels(result.rows, lambda: build_search_columns(result), output)
    elif isinstance(result, covey.Model):
        output = describe_model(result, top)
        label_output.write_labels(len(result.labels), lambda: build_model_columns(result), output)
    else:
        reject_options("needs a fit or a search: a sweep has no labels", out=label_output.out)
        output = describe_sweep(result)
    output.print_result(as_json)


@app.command("cancel")
@expand_option_groups
def cancel_job(*, job: JobArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Cancel a job."""
    with _open_remote_client(connection) as client:
        _describe_job(client.cancel_job(job)).print_result(as_json)


@app.command("delete")
@expand_option_groups
def delete_job(*, job: JobArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Delete a job and its result."""
    with _open_remote_client(connection) as client:
        client.delete_job(job)
    CommandOutput(f"Deleted job {job}", {"deleted": job}).print_result(as_json)
