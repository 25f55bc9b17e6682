"""The `covey search` command."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, TypedDict

import numpy as np
import typer
from numpy.typing import NDArray

import covey
from covey.algorithms import METHOD_TYPES
from covey.report.rows import TableRows
from covey.report.searches import build_search_report, build_subspace_table, list_search_notes
from covey.results.display import format_count
from covey.type_aliases import NumpyArray
from covey_service.cli import terminal
from covey_service.cli.algorithm_options import MethodOptions
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputOptions
from covey_service.cli.json_output import serialize_search
from covey_service.cli.options import DEFAULT_TOP, JsonOption, TopOption, create_option, expand_option_groups
from covey_service.cli.output_options import (
    JobOptions,
    OutOption,
    ReportOption,
    StorageOptions,
    describe_started_job,
    format_storage_note,
    write_labeled_table,
    write_report,
)

_MAX_MEMBERSHIP_COLUMNS = 500


class SearchScopeArguments(TypedDict):
    """The SDK's keyword arguments that apply to every subspace method."""

    max_dimensions: int | None
    max_subspaces: int | None
    redundant: bool
    silhouette: bool


@dataclass(frozen=True)
class SearchScopeOptions:
    max_dimensions: Annotated[int | None, create_option("N", "The maximum columns in a cluster.")] = None
    max_subspaces: Annotated[int | None, create_option("N", "Stop after this many subspaces.")] = None
    redundant: Annotated[
        bool, typer.Option("--redundant", help="Keep the clusters that one in more columns explains.")
    ] = False
    silhouette: Annotated[bool, typer.Option("--silhouette", help="Also score the silhouette.")] = False

    @property
    def arguments(self) -> SearchScopeArguments:
        return {
            "max_dimensions": self.max_dimensions,
            "max_subspaces": self.max_subspaces,
            "redundant": self.redundant,
            "silhouette": self.silhouette,
        }


@expand_option_groups
def run_search(
    *,
    input_options: InputOptions,
    out: OutOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    method_options: MethodOptions,
    scope: SearchScopeOptions,
    storage: StorageOptions,
    job_options: JobOptions,
    connection: ConnectionOptions,
) -> None:
    """Find clusters in subsets of the columns."""
    job_options.validate_options(connection, out=out, report=report)
    method = method_options.build_parameters(METHOD_TYPES)
    storage_arguments = storage.build_arguments(connection)
    data = input_options.load_data(numeric_only=not isinstance(method, covey.Auto)).resolve_scale_for(method)
    with connection.open_client(data.input_table.locate_row) as client, terminal.show_progress() as progress:
        if job_options.detach:
            job = client.start_search(
                data.table,
                method,
                truth=data.truth,
                **data.preprocessing,
                **scope.arguments,
                **storage_arguments,
                **job_options.arguments,
            )
            output = describe_started_job(job, connection)
        else:
            result = client.search_subspaces(
                data.table,
                method,
                truth=data.truth,
                progress=progress,
                **data.preprocessing,
                **scope.arguments,
                **storage_arguments,
            )
            output = describe_search(result, top, storage.name, data.truth)
            constant = {data.column_names[column]: "constant" for column in result.constant_columns}
            data = dataclasses.replace(data, exclusion_reasons={**data.exclusion_reasons, **constant})
            if report:
                rows = TableRows(data.table, np.arange(result.rows), result.rows)
                page = build_search_report(client, result, rows, data.truth)
    data.add_summary(output)
    if out:
        write_labeled_table(data.input_table, out, build_search_columns(result), output)
    if report:
        page.heading, page.warning = output.heading, output.warning
        page.notes += data.list_notes()
        write_report(page, report, input_options.file, output)
    output.print_result(as_json)


def describe_search(
    result: covey.SearchResult, top: int, name: str | None = None, truth: NumpyArray | None = None
) -> CommandOutput:
    """Return the summary of `result` and its `top` best clusters. `name` is that of its stored model."""
    clusters, rows_text = result.best(top or None), format_count(result.rows, "row")
    table = build_subspace_table(clusters, truth)
    output = CommandOutput(f"No clusters in {rows_text}", serialize_search(result), [table])
    if clusters:
        output.heading = f"{format_count(result.cluster_count, 'cluster')} in {rows_text}"
        output.add_scores(result.scores)
    if not result.complete:
        output.warning = (
            f"Incomplete, so there may be more clusters: {result.reason} "
            "(see --max-subspaces and --max-dimensions)."
        )
    if len(clusters) < result.cluster_count:
        output.notes.append(f"These are the best {len(clusters)}; --top lists more, and --json all.")
    output.notes += list_search_notes(result)
    if result.id:
        output.notes.append(format_storage_note(result.id, name))
    return output


def allocate_membership_columns(cluster_count: int, row_count: int) -> dict[str, NDArray[np.bool_]]:
    """Return an all-false column of shape (row_count,) for each cluster, by output column name."""
    if cluster_count > _MAX_MEMBERSHIP_COLUMNS:
        raise covey.InvalidArgument(
            f"--out adds a column for each cluster, at most {_MAX_MEMBERSHIP_COLUMNS}, and there are "
            f"{cluster_count:,}: use --json, or search with --method auto or a higher --min-points",
            parameter="out",
        )
    return {f"cluster_{index}": np.zeros(row_count, np.bool_) for index in range(cluster_count)}


def build_search_columns(result: covey.SearchResult) -> dict[str, NDArray[np.bool_]]:
    """Return the membership columns that `--out` adds for `result`."""
    columns = allocate_membership_columns(result.cluster_count, result.rows)
    for column, cluster in zip(columns.values(), result.clusters):
        column[cluster.rows] = True
    return columns
