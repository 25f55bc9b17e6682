"""The `covey select-k` command."""

from typing import Annotated

import covey
from covey.calls.base import DEFAULT_SCORE_SAMPLE
from covey.report.sweeps import NO_STRUCTURE_WARNING, build_sweep_report, build_trial_table
from covey.type_aliases import NumpyArray
from covey_service.cli import terminal
from covey_service.cli.algorithm_arguments import build_algorithm, format_algorithm
from covey_service.cli.algorithm_options import SelectKOptions, can_sweep_k
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.commands.evaluate import MetricsOption
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputOptions, PreprocessingArguments
from covey_service.cli.json_output import serialize_sweep
from covey_service.cli.k_selection import KSelectionOptions, list_boundary_notes
from covey_service.cli.options import (
    JsonOption,
    WeightOption,
    create_option,
    expand_option_groups,
    split_values,
    to_kebab_case,
)
from covey_service.cli.output_options import JobOptions, ReportOption, describe_started_job, write_report


class SelectKArguments(PreprocessingArguments):
    """The keyword arguments that the SDK's `select_k` and `start_select_k` share."""

    criterion: str | None
    truth: NumpyArray | None
    sample_weight: NumpyArray | None
    metrics: list[str]
    score_sample: int | None


@expand_option_groups
def run_select_k(
    *,
    input_options: InputOptions,
    weight: WeightOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
    k_selection: KSelectionOptions,
    metrics: MetricsOption = None,
    score_sample: Annotated[
        int,
        create_option(
            "ROWS",
            f"Score on a seeded sample of this many rows; {DEFAULT_SCORE_SAMPLE:,} by default, 0 for all.",
            minimum=0,
        ),
    ] = DEFAULT_SCORE_SAMPLE,
    algorithm_options: SelectKOptions,
    job_options: JobOptions,
    connection: ConnectionOptions,
) -> None:
    """Fit a range of k, and compare the scores."""
    job_options.validate_options(connection, report=report)
    data = input_options.load_data(weight_column=weight)
    algorithm, data, notes = build_algorithm(algorithm_options, data, sweeps_k=True)
    if not can_sweep_k(type(algorithm)):
        message = f"{to_kebab_case(algorithm.kind)} has no k to choose"
        raise covey.InvalidArgument(message, parameter="algorithm")
    score_names = split_values(metrics) or ([] if data.truth is None else ["purity", "ari"])
    k_values = k_selection.list_k_values(algorithm, data)
    arguments: SelectKArguments = {
        "criterion": k_selection.criterion,
        "truth": data.truth,
        "sample_weight": data.weights,
        "metrics": score_names,
        "score_sample": score_sample or None,
        **data.preprocessing,
    }
    with connection.open_client(data.input_table.locate_row) as client, terminal.show_progress() as progress:
        if job_options.detach:
            job = client.start_select_k(data.table, algorithm, k_values, **arguments, **job_options.arguments)
            output = describe_started_job(job, connection)
        else:
            sweep = client.select_k(data.table, algorithm, k_values, progress=progress, **arguments)
            output = describe_sweep(sweep)
            output.heading += f", for {format_algorithm(algorithm)}"
    output.notes += notes
    data.add_summary(output)
    if report:
        page = build_sweep_report(sweep)
        page.heading, page.notes = output.heading, [*output.notes]
        write_report(page, report, input_options.file, output)
    output.print_result(as_json)


def describe_sweep(sweep: covey.Sweep) -> CommandOutput:
    table = build_trial_table(sweep)
    heading = f"k = {sweep.best_k} by {sweep.criterion}" if sweep.best_k else "No k could be chosen"
    output = CommandOutput(heading, serialize_sweep(sweep), [table], list_boundary_notes(sweep))
    if sweep.has_structure is False:
        output.warning = NO_STRUCTURE_WARNING
    if sweep.sampled_rows:
        output.notes.append(f"The scores are those of a seeded sample of {sweep.sampled_rows:,} rows.")
    return output
