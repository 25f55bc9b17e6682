"""The `covey evaluate` command."""

from collections.abc import Sequence
from typing import Annotated

import typer

import covey
from covey.results.display import format_count
from covey_service.cli import terminal
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputOptions
from covey_service.cli.json_output import serialize_evaluation
from covey_service.cli.options import (
    JsonOption,
    WeightOption,
    create_option,
    expand_option_groups,
    split_values,
)

MetricsOption = Annotated[
    list[str] | None, create_option("A,B", "The scores to compute, such as silhouette,dunn,ari.")
]
_EXTERNAL_SCORES = {"purity", "ari", "nmi", "ami", "pair_f1"}
_MAX_LISTED_CLUSTERS, _MAX_LISTED_CLASSES = 30, 12


@expand_option_groups
def run_evaluate(
    *,
    input_options: InputOptions,
    weight: WeightOption = None,
    labels: Annotated[
        str, typer.Option(metavar="COLUMN", help="Each row's cluster; -1 is noise.")
    ] = "cluster",
    metrics: MetricsOption = None,
    distance: Annotated[
        str | None,
        create_option(
            "NAME", "As --metric in covey fit. By default euclidean; gower or hamming for categories."
        ),
    ] = None,
    as_json: JsonOption = False,
    connection: ConnectionOptions,
) -> None:
    """Score the cluster labels in a column of the file."""
    input_table = input_options.read_table()
    score_names = [name.replace("-", "_") for name in split_values(metrics)]
    row_labels, truth = input_table.read_labels(labels), input_options.read_truth(input_table)
    ignored_names = split_values(input_options.ignore, input_table.column_names)
    has_features = not {*input_table.column_names} <= {labels, input_options.truth, weight, *ignored_names}
    is_external_only = bool(score_names) and _EXTERNAL_SCORES.issuperset(score_names)
    data, weights = None, None if weight is None else input_table.read_numbers(weight)
    if truth is None or (has_features and not is_external_only):
        data = input_options.select_data(input_table, [labels], weight_column=weight)
        distance = distance or data.default_metric
        data = data.resolve_scale(distance)
    with connection.open_client(input_table.locate_row) as client, terminal.show_progress() as progress:
        if data:
            evaluation = client.evaluate(
                data.table,
                row_labels,
                truth=truth,
                metrics=score_names,
                distance=distance,
                sample_weight=weights,
                progress=progress,
                **data.preprocessing,
            )
        else:
            evaluation = client.evaluate(
                None, row_labels, truth=truth, metrics=score_names, sample_weight=weights, progress=progress
            )
    cluster_count = len(set(row_labels.tolist()) - {-1})
    heading = f"{format_count(cluster_count, 'cluster')} in {format_count(input_table.row_count, 'row')}"
    output = _describe_evaluation(evaluation, heading)
    if data:
        output.notes.append(f"The distance is {distance}; --distance picks another.")
        data.add_summary(output)
    output.print_result(as_json)


def _describe_evaluation(evaluation: covey.Evaluation, heading: str) -> CommandOutput:
    heading += f", coverage {1 - evaluation.noise_share:.1%}"
    output = CommandOutput(heading, serialize_evaluation(evaluation), [evaluation.summary()])
    silhouettes, contingency = evaluation.cluster_silhouettes, evaluation.contingency
    clusters = contingency.clusters.tolist() if contingency else list(silhouettes or ())
    table: dict[str, Sequence[object]] = {"cluster": clusters}
    if silhouettes:
        table["silhouette"] = [silhouettes.get(cluster) for cluster in clusters]
    if contingency and len(contingency.classes) <= _MAX_LISTED_CLASSES:
        for class_name, counts in zip(contingency.classes, contingency.counts.T):
            table[f"in {class_name}"] = counts.tolist()
    if len(table) > 1 and len(clusters) <= _MAX_LISTED_CLUSTERS:
        output.tables.append(table)
    return output
