"""The `covey refit` command."""

import dataclasses

from covey_service.cli import terminal
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import FileArgument, InputData, TruthOption, read_input
from covey_service.cli.model_output import FitOutputOptions
from covey_service.cli.options import ModelArgument, WeightOption, expand_option_groups
from covey_service.cli.output_options import StorageOptions
from covey_service.cli.read_options import ReadOptions

_MISSING_ADVICE = "fill it in, or run covey fit with --missing, which a refit keeps"


@expand_option_groups
def run_refit(
    *,
    model: ModelArgument,
    file: FileArgument,
    read_options: ReadOptions,
    truth: TruthOption = None,
    weight: WeightOption = None,
    output_options: FitOutputOptions,
    storage: StorageOptions,
    connection: ConnectionOptions,
) -> None:
    """Fit a model's configuration on new rows. Clusters keep their ids and names."""
    storage_arguments = storage.build_arguments(connection, output_options.needs_model)
    with connection.open_client() as client:
        base_model = client.get_model(model)
    input_table = read_input(file, read_options)
    input_table.reject_totals_row()
    data = InputData.from_model(
        input_table, base_model, None if truth is None else input_table.read_labels(truth)
    )
    data = dataclasses.replace(data, weights=None if weight is None else input_table.read_numbers(weight))
    # A profile-only column may be absent: churn is often unknown for new rows.
    profiled = base_model.extra_profile.columns if base_model.extra_profile else ()
    profile_columns = [column for column in profiled if input_table.has_column(column.name)]
    table = data.append_columns(input_table.match_columns(profile_columns)) if profile_columns else data.table
    with connection.open_client(input_table.locate_row, _MISSING_ADVICE) as client:
        with terminal.show_progress() as progress:
            refitted = client.refit(
                base_model, table, sample_weight=data.weights, progress=progress, **storage_arguments
            )
        output = output_options.describe_fit(
            client, refitted, data, file, is_transient=storage.is_transient(connection), notes=[]
        )
    if not storage.name and model != base_model.id:
        output.notes.append(f"{model} still points to the base model; --name {model} would move it.")
    output.print_result(output_options.as_json)
