"""The options that direct a result to files, to the model store or to a job."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import numpy as np
import typer

import covey
from covey.report.charts import Report
from covey.results.display import format_list
from covey.type_aliases import NumpyArray
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import read_input
from covey_service.cli.json_output import serialize_job
from covey_service.cli.options import create_option, reject_options
from covey_service.cli.read_options import ReadOptions

if TYPE_CHECKING:
    from covey_service.cli.files import InputTable


def _get_table_suffixes() -> Collection[str]:
    from covey_service.cli.files.writing import WRITERS  # imports DuckDB, which --help does not need

    return WRITERS


def _validate_path(path: Path | None, get_suffixes: Callable[[], Collection[str]]) -> Path | None:
    """Reject an output path before any work is done."""
    if path is not None and path.suffix.lower() not in get_suffixes():
        raise typer.BadParameter(f"its name must end in {' or '.join(get_suffixes())}")
    if path is not None and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no directory {path.parent}")
    return path


def _validate_table_path(path: Path | None) -> Path | None:
    return _validate_path(path, _get_table_suffixes)


def validate_report_path(path: Path | None) -> Path | None:
    return _validate_path(path, lambda: (".html", ".htm"))


def _create_path_option(help: str, validate_path: Callable[[Path | None], Path | None]) -> object:
    return typer.Option(metavar="FILE", help=help, show_default=False, callback=validate_path, dir_okay=False)


OutOption = Annotated[
    Path | None, _create_path_option("Write the input with its clusters.", _validate_table_path)
]
ReportOption = Annotated[
    Path | None, _create_path_option("Write a self-contained page of charts.", validate_report_path)
]
TypicalRowsOption = Annotated[
    int | None, create_option("N", "List this many of each cluster's most typical rows.", minimum=1)
]
NameOption = Annotated[str | None, create_option("NAME", "Store the model under this name.")]
TtlOption = Annotated[float | None, create_option("SECONDS", "Delete the stored model after this long.")]


def write_labeled_table(
    input_table: "InputTable", path: Path, added_columns: Mapping[str, NumpyArray], output: CommandOutput
) -> None:
    """Write `input_table` and `added_columns` to `path`, and note that in `output`."""
    input_table.write_file(str(path), added_columns)
    output.notes.append(f"Wrote {path}, adding {format_list(list(added_columns), 4) or 'no column'}.")


def write_report(report: Report, path: Path, input_file: str | None, output: CommandOutput) -> None:
    """Write `report` to `path`, titled after `input_file` if there is one, and note that in `output`."""
    from covey.report import page  # imports Jinja

    if input_file is not None:
        report.title = "Standard input" if input_file == "-" else Path(input_file).name
    page.write_report(report, path)
    output.notes.append(f"Wrote {path}.")


def build_label_columns(
    labels: NumpyArray,
    cluster_names: Mapping[int, str],
    strengths: NumpyArray | None,
    outlier_scores: NumpyArray | None,
) -> dict[str, NumpyArray]:
    """Return the columns that `--out` adds for a model's or a prediction's `labels`."""
    names = None
    if cluster_names:
        # The label -1 selects the last element.
        cluster_ids = [*range(labels.max(initial=-1) + 1), -1]
        names = np.array([*map(cluster_names.get, cluster_ids)], object)[labels]
    columns = {
        "cluster": labels,
        "cluster_name": names,
        "strength": strengths,
        "outlier_score": outlier_scores,
    }
    return {name: values for name, values in columns.items() if values is not None}


def write_bytes(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise covey.InvalidArgument(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True)
class LabelOutputOptions(ReadOptions):
    """`--out` for a stored result, which does not include its input table."""

    input: Annotated[str | None, create_option("FILE", "The table that was clustered, for --out.")] = None
    out: OutOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.input is None) != (self.out is None):
            message = "--input and --out must be used together"
            raise covey.InvalidArgument(message, parameter="input" if self.input is None else "out")

    def write_labels(
        self, row_count: int, build_columns: Callable[[], Mapping[str, NumpyArray]], output: CommandOutput
    ) -> None:
        """If `--out` is set, write the input, which must have `row_count` rows, with the built columns."""
        if self.input is None or self.out is None:
            return
        input_table = read_input(self.input, self)
        if input_table.row_count != row_count:
            message = f"--input has {input_table.row_count:,} rows, but the result is for {row_count:,}"
            raise covey.InvalidArgument(message, parameter="input")
        write_labeled_table(input_table, self.out, build_columns(), output)


class StorageArguments(TypedDict):
    """The SDK's keyword arguments that control whether a model is stored."""

    name: str | None
    store: bool | None
    ttl: float | None


@dataclass(frozen=True)
class StorageOptions:
    name: NameOption = None
    keep: Annotated[
        bool | None,
        typer.Option(
            help="Whether a server stores an unnamed model. By default it stores fits, not searches."
        ),
    ] = None
    ttl: TtlOption = None

    def build_arguments(self, connection: ConnectionOptions, needs_model: bool = False) -> StorageArguments:
        """Validate the options against `connection`, and return the SDK's arguments.

        `needs_model` keeps an unnamed local model in memory, for the command's later calls.
        """
        if connection.server is None and not self.name:
            problem = "needs --name: without --server only named models are stored"
            reject_options(problem, keep=self.keep, ttl=self.ttl)
            return {"name": None, "store": needs_model, "ttl": None}
        if self.keep is False:
            reject_options("cannot be used with --no-keep", name=self.name, ttl=self.ttl)
        return {"name": self.name, "store": self.keep, "ttl": self.ttl}

    def is_transient(self, connection: ConnectionOptions) -> bool:
        """Whether a model's id, if it has one, is valid only while the command runs."""
        return connection.server is None and not self.name


class JobArguments(TypedDict):
    """The keyword arguments that only the SDK's `start_` calls take."""

    job_ttl: float | None
    request_id: str | None


@dataclass(frozen=True)
class JobOptions:
    detach: Annotated[bool, typer.Option("--detach", help="Start a job on the server, and return.")] = False
    job_ttl: Annotated[float | None, create_option("SECONDS", "Delete that job after this long.")] = None
    request_id: Annotated[str | None, create_option("TEXT", "Repeating it returns the same job.")] = None

    def validate_options(self, connection: ConnectionOptions, **result_options: object) -> None:
        """`result_options` are the options that need a result, by name."""
        if self.detach:
            connection.require_server("--detach")
            problem = "cannot be used with --detach, which returns before there is a result"
            reject_options(problem, **result_options)
        else:
            reject_options("needs --detach", **self.arguments)

    @property
    def arguments(self) -> JobArguments:
        return {"job_ttl": self.job_ttl, "request_id": self.request_id}


def describe_started_job(job: covey.Job, connection: ConnectionOptions) -> CommandOutput:
    hint = f"Its result: covey jobs result {job.id} --server {connection.server}"
    return CommandOutput(f"Started job {job.id}", serialize_job(job), notes=[hint])


def format_storage_note(model_id: str, name: str | None) -> str:
    return f"Stored as model {model_id}" + (f", named {name}." if name else ".")
