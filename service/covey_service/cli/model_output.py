"""The output of the commands that fit or show a model."""

from dataclasses import dataclass

import numpy as np

import covey
from covey.report.cluster_tables import build_cluster_table, build_typical_row_table
from covey.report.models import build_model_report, find_typical_rows, list_changes, note_unavailable
from covey.report.rows import LabeledRows
from covey.report.silhouettes import Silhouettes, compute_silhouettes
from covey.report.sweeps import NO_STRUCTURE_WARNING, create_sweep_figures
from covey.results.display import format_count, list_exclusion_notes
from covey.type_aliases import NumpyArray
from covey_service.cli.algorithm_arguments import format_algorithm
from covey_service.cli.alternatives import list_alternative_flags
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.input_data import InputData
from covey_service.cli.json_output import serialize_model
from covey_service.cli.options import DEFAULT_TOP, JsonOption, TopOption, to_kebab_case
from covey_service.cli.output_options import (
    OutOption,
    ReportOption,
    TypicalRowsOption,
    build_label_columns,
    format_storage_note,
    write_labeled_table,
    write_report,
)

_MAX_LISTED_ALTERNATIVES = 3


def describe_model(
    model: covey.Model, top: int, truth: NumpyArray | None = None, is_transient: bool = False
) -> CommandOutput:
    """Return the summary of `model` and its `top` largest clusters. A transient model's id is not shown."""
    name = format_algorithm(model.algorithm) if model.algorithm else to_kebab_case(model.kind)
    heading = (
        f"{name}: {format_count(model.info.clusters, 'cluster')} in {format_count(model.info.rows, 'row')}"
    )
    heading += "" if model.stability is None else f", stability {model.stability:.2f}"
    table = build_cluster_table(model, top or None, truth)
    warning = NO_STRUCTURE_WARNING if model.has_structure is False else ""
    output = CommandOutput(heading, serialize_model(model), [table], [], warning, model.cluster_names)
    output.add_size_notes(model.labels, len(table["cluster"]), len(model.cluster_ids))
    output.notes += [*list_changes(model), *model.reasons]
    for alternative in model.alternatives[:_MAX_LISTED_ALTERNATIVES]:
        flags = " ".join(list_alternative_flags(alternative))
        output.notes.append(f"Or {format_count(alternative.clusters, 'cluster')} with: {flags}")
    output.notes += list_exclusion_notes(model.ignored_columns)
    if model.converged is False:
        output.notes.append(
            f"It had not converged after {model.iterations} iterations; raise --max-iterations."
        )
    if is_transient:
        output.json_fields |= {"id": None, "created": None}
    elif model.id:
        output.notes.append(format_storage_note(model.id, model.name))
    return output


def build_model_columns(model: covey.Model) -> dict[str, NumpyArray]:
    """Return the columns that `--out` adds to the training table."""
    return build_label_columns(model.labels, model.cluster_names, model.probabilities, model.outlier_scores)


def add_typical_rows(
    client: covey.Client, model: covey.Model, labeled: LabeledRows, count: int, output: CommandOutput
) -> None:
    """Add the `count` most typical rows of each cluster that the first table of `output` lists."""
    typical_rows = find_typical_rows(client, model, labeled, count)
    clusters = [cluster for cluster in typical_rows if cluster in output.tables[0]["cluster"]]
    output.json_fields["typical_rows"] = typical_rows
    output.tables.append(build_typical_row_table(model, labeled, typical_rows, clusters))


@dataclass(frozen=True)
class FitOutputOptions:
    out: OutOption = None
    report: ReportOption = None
    typical_rows: TypicalRowsOption = None
    as_json: JsonOption = False
    top: TopOption = DEFAULT_TOP

    @property
    def needs_model(self) -> bool:
        """Whether the output takes further calls on the model."""
        return bool(self.report or self.typical_rows)

    def describe_fit(
        self,
        client: covey.Client,
        model: covey.Model,
        data: InputData,
        input_file: str,
        *,
        is_transient: bool,
        notes: list[str],
        sweep: covey.Sweep | None = None,
    ) -> CommandOutput:
        """Score `model` on its training `data`, and write the files. `sweep` is the one that chose k."""
        output, labeled = (
            describe_model(model, self.top, data.truth, is_transient),
            data.label_rows(model.labels),
        )
        silhouettes = _add_scores(client, model, labeled, data.truth, output)
        if self.typical_rows:
            add_typical_rows(client, model, labeled, self.typical_rows, output)
        if sweep and sweep.has_structure is False:
            output.warning = NO_STRUCTURE_WARNING
        output.notes += notes
        data.add_summary(output)
        output.json_fields["ignored_columns"] = {**data.exclusion_reasons, **model.ignored_columns}
        if self.out:
            write_labeled_table(data.input_table, self.out, build_model_columns(model), output)
        if self.report:
            report = build_model_report(client, model, labeled, data.truth, silhouettes)
            report.heading, report.warning = output.heading, output.warning
            report.sections += create_sweep_figures(sweep) if sweep else []
            report.notes += [*notes, *data.list_notes()]
            write_report(report, self.report, input_file, output)
        return output


def _add_scores(
    client: covey.Client,
    model: covey.Model,
    labeled: LabeledRows,
    truth: NumpyArray | None,
    output: CommandOutput,
) -> Silhouettes | None:
    """Add the model's scores to `output`, and return the silhouettes of the sampled rows, if any."""
    scores: dict[str, float] = {}
    silhouettes = None
    with note_unavailable(output.notes, "silhouette"):  # a column may have no values in the sample
        silhouettes = compute_silhouettes(client, model, labeled)
    if silhouettes:
        scores["silhouette"] = silhouettes.mean
        if silhouettes.is_sampled:
            output.notes.append(
                f"The silhouette is that of a seeded sample of {len(silhouettes.labels):,} rows."
            )
    if truth is not None:
        scores["coverage"] = float(np.average(model.labels >= 0, weights=labeled.weights))
        scores |= client.evaluate(
            None, model.labels, truth=truth, sample_weight=labeled.weights, metrics=["purity", "ari", "nmi"]
        )
    output.add_scores(scores)
    return silhouettes
