"""The `covey predict` command."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

import numpy as np
import typer

import covey
from covey.algorithms import METHOD_TYPES
from covey.results.display import format_count
from covey.type_aliases import NumpyArray
from covey_service.cli import terminal
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.commands.search import allocate_membership_columns
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.error_translation import PREDICT_MISSING_ADVICE, RowLocator
from covey_service.cli.input_data import FileArgument, InputData, MissingOption, read_input
from covey_service.cli.json_output import serialize_prediction
from covey_service.cli.model_output import add_typical_rows
from covey_service.cli.options import (
    DEFAULT_TOP,
    JsonOption,
    ModelArgument,
    TopOption,
    expand_option_groups,
    reject_options,
)
from covey_service.cli.output_options import (
    OutOption,
    TypicalRowsOption,
    build_label_columns,
    write_labeled_table,
)
from covey_service.cli.read_options import ReadOptions

_MAX_LISTED_OUTLIERS = 5


@expand_option_groups
def run_predict(
    *,
    model: ModelArgument,
    file: FileArgument,
    read_options: ReadOptions,
    missing: MissingOption = None,
    outliers: Annotated[bool, typer.Option("--outliers", help="Compute each row's outlier score.")] = False,
    drift: Annotated[bool, typer.Option("--drift", help="Compare the rows with the training table.")] = False,
    typical_rows: TypicalRowsOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    top: TopOption = DEFAULT_TOP,
    connection: ConnectionOptions,
) -> None:
    """Assign a file's rows to the clusters of a stored model or search."""
    stored_model = None
    # A predict-only credential cannot read the model's columns; the server then selects them by name.
    tolerated_errors = () if typical_rows else (covey.PermissionDenied,)
    with connection.open_client() as client, suppress(*tolerated_errors):
        stored_model = client.get_model(model)
    is_search = stored_model is not None and stored_model.kind in {method.kind for method in METHOD_TYPES}
    if is_search:
        reject_options("is not defined for a stored search", typical_rows=typical_rows)
    input_table = read_input(file, read_options)
    data = stored_model and InputData.from_model(input_table, stored_model)
    table = data.table if data else input_table.to_untyped_table()
    with connection.open_client(input_table.locate_row, PREDICT_MISSING_ADVICE) as client:
        with terminal.show_progress() as progress:
            prediction = client.predict(
                stored_model or model,
                table,
                missing=missing,
                outlier_scores=outliers,
                drift=drift,
                progress=progress,
            )
        labels = prediction.labels
        cluster_ids = stored_model.cluster_ids if stored_model else np.unique(labels[labels >= 0]).tolist()
        heading = f"{format_count(len(labels), 'row')} assigned by {model}"
        output = CommandOutput(
            heading, serialize_prediction(prediction), cluster_names=prediction.cluster_names
        )
        output.add_size_table(labels, cluster_ids, top)
        if typical_rows and stored_model and data:
            add_typical_rows(client, stored_model, data.label_rows(labels), typical_rows, output)
    if prediction.drift is not None:
        output.warning = f"{prediction.drift.heading()}."
        output.tables.append(_build_drift_table(prediction.drift.findings[: top or None]))
    if prediction.outlier_scores is not None:
        output.tables.append(_build_outlier_table(input_table.locate_row, labels, prediction.outlier_scores))
    if is_search and not as_json:
        output.notes.append("A row that falls in several clusters is counted in the best of them.")
    if out:
        write_labeled_table(input_table, out, _build_output_columns(prediction, len(cluster_ids)), output)
    elif not as_json:
        output.notes.append("--out or --json gives each row's cluster.")
    output.print_result(as_json)


def _build_drift_table(findings: list[covey.DriftFinding]) -> terminal.TextTable:
    return {
        "drifted": [finding.name or "cluster share" for finding in findings],
        "rows counted": [finding.description for finding in findings],
        "in training": [f"{finding.training_fraction:.1%}" for finding in findings],
        "in this file": [f"{finding.batch_fraction:.1%}" for finding in findings],
    }


def _build_outlier_table(
    locate_row: RowLocator, labels: NumpyArray, scores: NumpyArray
) -> terminal.TextTable:
    rows = np.argsort(-scores, kind="stable")[:_MAX_LISTED_OUTLIERS]
    return {
        "most unusual": [locate_row(row) for row in rows.tolist()],
        "cluster": labels[rows].tolist(),
        "outlier score": scores[rows].tolist(),
    }


def _build_output_columns(prediction: covey.Prediction, cluster_count: int) -> Mapping[str, NumpyArray]:
    """Return the columns that `--out` adds: memberships for a stored search, otherwise labels."""
    if (memberships := prediction.memberships) is not None:
        rows = np.repeat(np.arange(len(memberships)), [*map(len, memberships)])
        clusters = np.concatenate(memberships)
        columns = allocate_membership_columns(
            max(cluster_count, clusters.max(initial=-1) + 1), len(memberships)
        )
        for cluster, column in enumerate(columns.values()):
            column[rows[clusters == cluster]] = True
        return columns
    return build_label_columns(
        prediction.labels, prediction.cluster_names, prediction.strengths, prediction.outlier_scores
    )
