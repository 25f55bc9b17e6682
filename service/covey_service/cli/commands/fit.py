"""The `covey fit` command."""

import dataclasses
from typing import Annotated

import covey
from covey_service.cli import terminal
from covey_service.cli.algorithm_arguments import build_algorithm
from covey_service.cli.algorithm_options import FitOptions, is_k_undetermined
from covey_service.cli.alternatives import build_alternative
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputData, InputOptions
from covey_service.cli.k_selection import KSelectionOptions, choose_k
from covey_service.cli.model_output import FitOutputOptions
from covey_service.cli.options import (
    WeightOption,
    create_option,
    expand_option_groups,
    reject_options,
    split_values,
)
from covey_service.cli.output_options import JobOptions, StorageOptions, describe_started_job


@expand_option_groups
def run_fit(
    *,
    input_options: InputOptions,
    weight: WeightOption = None,
    profile_columns: Annotated[
        list[str] | None,
        create_option("A,B", "Describe these columns for each cluster, but do not cluster on them."),
    ] = None,
    output_options: FitOutputOptions,
    algorithm_options: FitOptions,
    alternative: Annotated[
        str | None, create_option("NAME", "Like --algorithm, but fitted as auto-cluster fits its own choice.")
    ] = None,
    centers: Annotated[str | None, create_option("FILE", "kmeans: A table of initial centers.")] = None,
    k_selection: KSelectionOptions,
    update: Annotated[
        str | None, create_option("MODEL", "cobweb: Add the rows to a copy of this model.")
    ] = None,
    storage: StorageOptions,
    job_options: JobOptions,
    connection: ConnectionOptions,
) -> None:
    """Cluster the rows, and show the columns that distinguish each cluster."""
    job_options.validate_options(
        connection,
        out=output_options.out,
        report=output_options.report,
        typical_rows=output_options.typical_rows,
    )
    if storage.keep is False:
        reject_options("cannot be used with --no-keep", typical_rows=output_options.typical_rows)
    storage_arguments = storage.build_arguments(connection, output_options.needs_model)
    if update is not None:
        reject_options(
            "cannot be used with --update",
            detach=job_options.detach,
            columns=input_options.columns,
            ignore=input_options.ignore,
            scale=input_options.scale,
            missing=input_options.missing,
            algorithm=algorithm_options.type_name,
            alternative=alternative,
            centers=centers,
            weight=weight,
            profile_columns=profile_columns,
            ks=k_selection.ks,
            criterion=k_selection.criterion,
            **algorithm_options.values,
        )
        _update_model(update, input_options, output_options, storage, connection).print_result(
            output_options.as_json
        )
        return

    input_table = input_options.read_table()
    profile_names = split_values(profile_columns, input_table.column_names)
    data = input_options.select_data(input_table, profile_names, weight_column=weight)
    algorithm: covey.Algorithm | covey.Alternative
    if alternative is None:
        algorithm, data, notes = build_algorithm(algorithm_options, data, k_selection.is_set, centers)
    else:
        reject_options(
            "cannot be used with --alternative", algorithm=algorithm_options.type_name, centers=centers
        )
        algorithm, notes = build_alternative(alternative, algorithm_options), []
    sweep = None
    if isinstance(algorithm, covey.Algorithm) and is_k_undetermined(algorithm):
        sweep = choose_k(connection, data, algorithm, k_selection, notes)
        algorithm = dataclasses.replace(algorithm, k=sweep.best_k)  # type: ignore[call-arg]
    else:
        problem = "applies only when k is not set, and not to auto-cluster"
        reject_options(problem, ks=k_selection.ks, criterion=k_selection.criterion)

    table, profiled_names = data.append_profile_columns(profile_names)
    with connection.open_client(input_table.locate_row) as client:
        if job_options.detach:
            job = client.start_fit(
                table,
                algorithm,
                sample_weight=data.weights,
                profile_columns=profiled_names,
                **data.preprocessing,
                **storage_arguments,
                **job_options.arguments,
            )
            output = describe_started_job(job, connection)
            output.notes += notes
            data.add_summary(output)
        else:
            with terminal.show_progress() as progress:
                model = client.fit(
                    table,
                    algorithm,
                    sample_weight=data.weights,
                    profile_columns=profiled_names,
                    progress=progress,
                    **data.preprocessing,
                    **storage_arguments,
                )
            data = dataclasses.replace(data, scale=model.scale or "none", missing=model.missing)
            output = output_options.describe_fit(
                client,
                model,
                data,
                input_options.file,
                is_transient=storage.is_transient(connection),
                notes=notes,
                sweep=sweep,
            )
            if isinstance(algorithm, covey.AutoCluster) and algorithm.k is None:
                output.json_fields["best_k"] = model.info.clusters
    if sweep:
        output.json_fields |= {"best_k": sweep.best_k, "has_structure": sweep.has_structure}
    output.print_result(output_options.as_json)


def _update_model(
    reference: str,
    input_options: InputOptions,
    output_options: FitOutputOptions,
    storage: StorageOptions,
    connection: ConnectionOptions,
) -> CommandOutput:
    input_table = input_options.read_table()
    input_table.reject_totals_row()
    with connection.open_client() as client:
        base_model = client.get_model(reference)
    data = InputData.from_model(input_table, base_model, input_options.read_truth(input_table))
    storage_arguments = storage.build_arguments(connection, output_options.needs_model)
    with connection.open_client(input_table.locate_row) as client:
        with terminal.show_progress() as progress:
            model = client.update(base_model, data.table, progress=progress, **storage_arguments)
        return output_options.describe_fit(
            client, model, data, input_options.file, is_transient=storage.is_transient(connection), notes=[]
        )
