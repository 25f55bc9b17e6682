"""The report of a fitted model."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

import numpy as np

from covey.algorithms import Algorithm
from covey.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied
from covey.report.charts import Report, Section
from covey.report.cluster_tables import (
    MAX_TABLE_ROWS,
    build_cluster_table,
    build_rule_table,
    build_typical_row_table,
    count_model_rows,
    format_rule_legend,
    rank_columns,
)
from covey.report.profiles import MAX_PROFILE_CLUSTERS, create_profile_figure
from covey.report.projection import create_projection_figure
from covey.report.protocols import ReportClient
from covey.report.rows import NO_ROWS_NOTE, LabeledRows
from covey.report.silhouettes import Silhouettes, compute_silhouettes, create_silhouette_figure
from covey.report.sweeps import NO_STRUCTURE_WARNING
from covey.report.trees import create_condensed_tree, create_dendrogram
from covey.results.display import Summary, format_count, list_exclusion_notes
from covey.results.model import Model
from covey.results.rules import Rules
from covey.tables.table import Table
from covey.type_aliases import NumpyArray

_TYPICAL_ROW_COUNT, _MAX_TYPICAL_ROWS = 3, 40  # for each cluster, and in all


def build_model_report(
    client: ReportClient,
    model: Model,
    labeled: LabeledRows | None,
    truth: NumpyArray | None = None,
    silhouettes: Silhouettes | None = None,
) -> Report:
    """`truth` has the class of each training row. `silhouettes` are those of `labeled`, if already known."""
    warning = NO_STRUCTURE_WARNING if model.has_structure is False else ""
    report = Report(model.name or "Clusters", model.heading(), warning, cluster_names=model.cluster_names)
    sections = report.sections
    sections += _create_summary_sections(model, truth)
    if labeled and model.profile:
        sections.append(create_projection_figure(model, labeled, rank_columns(model.profile)))
        with note_unavailable(report.notes, "silhouettes"):
            if silhouettes := silhouettes or compute_silhouettes(client, model, labeled):
                sections.append(create_silhouette_figure(silhouettes))
    elif not labeled:
        report.notes.append(NO_ROWS_NOTE)
    with note_unavailable(report.notes, "rules"):
        sections += create_rule_sections(client.get_rules(model), count_model_rows(model, MAX_TABLE_ROWS))
    clusters = [*count_model_rows(model, MAX_PROFILE_CLUSTERS)]
    for title, profile in (("Profile-only columns", model.extra_profile), ("Profiles", model.profile)):
        if profile and clusters:
            sections.append(create_profile_figure(title, profile, clusters, len(model.cluster_ids)))
    if labeled and model.profile and clusters:
        with note_unavailable(report.notes, "typical rows"):
            sections.append(_create_typical_row_section(client, model, labeled.take_sample(), clusters))
    if model.linkage is not None and len(model.linkage):
        sections.append(create_dendrogram(model.linkage, model.labels))
    if model.tree and model.tree.death_distances is not None:
        sections.append(create_condensed_tree(model.tree))
    report.notes += list_exclusion_notes(model.ignored_columns)
    return report


@contextmanager
def note_unavailable(notes: list[str], subject: str) -> Iterator[None]:
    """Append a note if the model cannot give `subject`: it is not stored, or its client is closed."""
    try:
        yield
    except (FailedPrecondition, InvalidArgument, NotFound, PermissionDenied) as error:
        notes.append(f"No {subject}: {error}.")


def create_rule_sections(rules: Rules, clusters: Container[int]) -> list[Section]:
    """Return a section with the rules of `clusters`, unless there are none."""
    table = build_rule_table(rule for rule in rules if rule.cluster in clusters)
    return (
        [Section("Rules", format_rule_legend(rules), table=table, is_wide=True)] if table["cluster"] else []
    )


def list_changes(model: Model) -> list[str]:
    """Return a sentence on how the clusters of a refit relate to those of its base model."""
    return [f"Since model {model.changes.base_model_id}: {model.changes}."] if model.changes else []


def _create_summary_sections(model: Model, truth: NumpyArray | None) -> Iterator[Section]:
    table, captions = build_cluster_table(model, MAX_TABLE_ROWS, truth), []
    if "stability" in table:
        captions.append("Stability is the agreement between fits on resampled rows, from 0 to 1.")
    if len(model.cluster_ids) > MAX_TABLE_ROWS:
        captions.append(f"These are the {MAX_TABLE_ROWS} largest clusters.")
    if noise_count := int(np.count_nonzero(model.labels < 0)):
        captions.append(f"In no cluster: {format_count(noise_count, 'row')}.")
    if model.cluster_ids:
        yield Section("Clusters", " ".join(captions), table=table, is_wide=True)
    if changes := list_changes(model):
        yield Section("Changes", sentences=changes, is_wide=True)
    if model.reasons:
        alternatives: Summary = {
            "clusters": [alternative.clusters for alternative in model.alternatives],
            "score": [round(alternative.score, 3) for alternative in model.alternatives],
            "scale": [alternative.scale or "none" for alternative in model.alternatives],
            "alternative": [_format_algorithm(alternative.algorithm) for alternative in model.alternatives],
        }
        yield Section(
            "How it was chosen",
            sentences=model.reasons,
            table=alternatives if model.alternatives else None,
            is_wide=True,
        )


def _format_algorithm(algorithm: Algorithm) -> str:
    """Return the constructor call of `algorithm`, with only the parameters that are set."""
    arguments = [f"{name}={value!r}" for name, value in algorithm.get_values().items() if value is not None]
    return f"{type(algorithm).__name__}({', '.join(arguments)})"


def _create_typical_row_section(
    client: ReportClient, model: Model, labeled: LabeledRows, clusters: list[int]
) -> Section:
    count = max(1, min(_TYPICAL_ROW_COUNT, _MAX_TYPICAL_ROWS // len(clusters)))
    table = build_typical_row_table(
        model, labeled, find_typical_rows(client, model, labeled, count), clusters
    )
    caption = "The most typical rows of each cluster"
    caption += f", in a seeded sample of {len(labeled.rows):,}." if labeled.is_sampled else "."
    return Section("Typical rows", caption, table=table, is_wide=True)


def find_typical_rows(
    client: ReportClient, model: Model, labeled: LabeledRows, count: int
) -> dict[int, NumpyArray]:
    """Return the indices into `labeled` of each cluster's `count` most typical rows, by cluster id."""
    rows = np.flatnonzero(labeled.labels >= 0)  # the others may have missing values that Predict rejects
    if not len(rows):
        return {}
    table = Table(labeled.table.values[rows], labeled.table.columns)
    return {
        cluster: rows[indices] for cluster, indices in client.get_typical_rows(model, table, count).items()
    }
