"""The `covey models` commands that explain a stored model."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from covey.report.cluster_tables import build_rule_table, format_rule_legend
from covey.report.models import build_model_report
from covey.report.rows import assign_sample
from covey.results.display import format_count
from covey_service.cli import terminal
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputData, read_input
from covey_service.cli.json_output import encode_json, serialize_rules
from covey_service.cli.options import (
    JsonOption,
    ModelArgument,
    create_option,
    expand_option_groups,
    split_values,
)
from covey_service.cli.output_options import validate_report_path, write_report
from covey_service.cli.read_options import ReadOptions


@expand_option_groups
def get_rules(*, model: ModelArgument, as_json: JsonOption = False, connection: ConnectionOptions) -> None:
    """Show a short rule for each cluster, with its precision and recall."""
    with connection.open_client() as client:
        rules = client.get_rules(model)
    names = {rule.cluster: rule.cluster_name for rule in rules if rule.cluster_name}
    table = {**build_rule_table(rules), "rule": [*map(str, rules)]}
    notes = [] if as_json else [format_rule_legend(rules)]
    heading = f"{format_count(len(rules), 'rule')} of {model}"
    CommandOutput(heading, serialize_rules(rules), [table], notes, cluster_names=names).print_result(as_json)


@expand_option_groups
def export_sql(
    *,
    model: ModelArgument,
    table_name: Annotated[str, typer.Argument(metavar="TABLE", help="The table that the statement reads.")],
    dialect: Annotated[
        str, create_option("NAME", "duckdb (the default), postgres, bigquery or snowflake.")
    ] = "duckdb",
    rules: Annotated[
        bool, typer.Option("--rules", help="Use the approximate rules, which every model has.")
    ] = False,
    cluster_column: Annotated[
        str, create_option("NAME", "The added column; cluster by default.")
    ] = "cluster",
    columns: Annotated[
        list[str] | None, create_option("A,B", "The table's names for the model's columns, in order.")
    ] = None,
    cluster: Annotated[
        int | None, create_option("ID", "Test only for this cluster; other rows get -1.")
    ] = None,
    as_json: JsonOption = False,
    connection: ConnectionOptions,
) -> None:
    """Print a SELECT of a table's rows with their clusters."""
    with connection.open_client() as client:
        sql = client.to_sql(
            model,
            table_name,
            dialect,
            rules=rules,
            cluster_column=cluster_column,
            columns=split_values(columns) or None,
            cluster=cluster,
        )
    if as_json:
        terminal.write_stdout(encode_json({"sql": sql, "dialect": dialect}))
    else:
        terminal.write_verbatim(sql)


@expand_option_groups
def save_report(
    *,
    model: ModelArgument,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The page to write.", callback=validate_report_path)
    ],
    input: Annotated[
        str | None, create_option("FILE", "A table whose rows are assigned and plotted.")
    ] = None,
    read_options: ReadOptions,
    as_json: JsonOption = False,
    connection: ConnectionOptions,
) -> None:
    """Write a stored model's report."""
    with connection.open_client() as client:
        stored_model = client.get_model(model)
    data = None if input is None else InputData.from_model(read_input(input, read_options), stored_model)
    with connection.open_client(data.input_table.locate_row if data else None) as client:
        labeled = None
        if data:
            labeled = replace(
                assign_sample(client, stored_model, data.table), locate_row=data.input_table.locate_row
            )
        report = build_model_report(client, stored_model, labeled)
    output = CommandOutput("", {"file": str(file)})
    write_report(report, file, None, output)
    if data is None:
        output.notes.append("--input FILE adds plots of that table's rows.")
    output.print_result(as_json)
