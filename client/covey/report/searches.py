"""The report of a subspace search, and the table and notes that the command line prints too."""

from collections.abc import Iterator, Sequence

from covey.report.charts import Report, Section
from covey.report.cluster_tables import MAX_TABLE_ROWS, format_majority_class
from covey.report.models import create_rule_sections, note_unavailable
from covey.report.protocols import ReportClient
from covey.report.rows import NO_ROWS_NOTE, TableRows
from covey.report.subspaces import create_search_figures
from covey.results.display import Summary, format_count, format_list, format_range
from covey.results.search import SearchResult, SubspaceCluster
from covey.type_aliases import NumpyArray

_MAX_LISTED_RANGES = 10
_MAX_LISTED_GROUPS = 5
_STRENGTH_NOTE = "Strength is how far a cluster exceeds chance. A row may be in several clusters."
_DESCRIPTION_NOTE = (
    "Lift is a cluster's density over what a table with one mode would have there, and stability how well it "
    "recurs on subsets of the rows (1 is exactly). Each condition holds for about 90% of its rows. "
    "A row may be in several clusters."
)


def build_search_report(
    client: ReportClient, result: SearchResult, sample: TableRows | None, truth: NumpyArray | None = None
) -> Report:
    """`truth` has the reference class of each row of the searched table."""
    report = Report("Subspace clusters", result.heading(), notes=list_search_notes(result))
    if clusters := result.best(MAX_TABLE_ROWS):
        caption = f"These are the best {len(clusters)}." if len(clusters) < result.cluster_count else ""
        table = build_subspace_table(clusters, truth)
        report.sections.append(Section("Clusters", caption, table=table, is_wide=True))
    if sample:
        report.sections += create_search_figures(result, sample)
    else:
        report.notes.append(NO_ROWS_NOTE)
    if result.id:
        with note_unavailable(report.notes, "rules"):
            report.sections += create_rule_sections(client.get_rules(result), range(MAX_TABLE_ROWS))
    return report


def list_search_notes(result: SearchResult) -> list[str]:
    """Return the legend of the cluster table, the undefined scores and the correlated columns."""
    notes = []
    if best := result.best(1):
        notes.append(_DESCRIPTION_NOTE if best[0].conditions else _STRENGTH_NOTE)
        notes += [f"No {score}: {reason}." for score, reason in result.scores.undefined.items()]
    for group in result.correlated_columns[:_MAX_LISTED_GROUPS]:
        names = [
            result.column_names[column] if result.column_names else f"column {column}" for column in group
        ]
        notes.append(f"Correlated across the whole table: {format_list(names, 8)}.")
    if (unlisted_count := len(result.correlated_columns) - _MAX_LISTED_GROUPS) > 0:
        notes.append(f"correlated_columns has {format_count(unlisted_count, 'more group')}.")
    return notes


def _iter_tree_order(clusters: list[SubspaceCluster], parent: int | None = None) -> Iterator[int]:
    """Yield the indices of the descendants of `parent`, each cluster before those nested in it."""
    for index, cluster in enumerate(clusters):
        is_parent_listed = cluster.parent is not None and cluster.parent < len(clusters)
        if (cluster.parent if is_parent_listed else None) == parent:
            yield index
            yield from _iter_tree_order(clusters, index)


def build_subspace_table(clusters: list[SubspaceCluster], truth: NumpyArray | None) -> Summary:
    is_nested = any(cluster.parent is not None for cluster in clusters)
    indices = list(_iter_tree_order(clusters) if is_nested else range(len(clusters)))
    descriptions = [_format_ranges(clusters[index], clusters) for index in indices]
    clusters = [clusters[index] for index in indices]
    table: dict[str, Sequence[object]] = {"cluster": indices}
    if is_nested:
        table["within"] = ["" if cluster.parent is None else str(cluster.parent) for cluster in clusters]
    table["rows"] = [len(cluster.rows) for cluster in clusters]
    if any(cluster.conditions for cluster in clusters):
        table["lift"] = [
            round(lift) if (lift := cluster.lift or 0) >= 10 else round(lift, 1) for cluster in clusters
        ]
        table["stability"] = [round(cluster.stability or 0, 2) for cluster in clusters]
    else:
        table["strength"] = [
            round(cluster.strength) if cluster.strength >= 100 else cluster.strength for cluster in clusters
        ]
    if truth is not None:
        table["mostly"] = [format_majority_class(truth[cluster.rows]) for cluster in clusters]
    return table | {"columns and ranges": descriptions}


def _format_ranges(cluster: SubspaceCluster, listed: list[SubspaceCluster]) -> list[str]:
    """Format the conditions of `cluster`, without those that it shares with a `listed` parent."""
    inherited = (
        listed[cluster.parent].conditions
        if cluster.parent is not None and cluster.parent < len(listed)
        else ()
    )
    conditions = [
        condition for condition in cluster.conditions if condition not in inherited
    ] or cluster.conditions
    ranges = [str(condition) for condition in conditions] or [
        f"{name}: {format_range(*bounds)}" for name, bounds in zip(cluster.names, cluster.ranges)
    ]
    if len(ranges) > _MAX_LISTED_RANGES:
        ranges[_MAX_LISTED_RANGES - 1 :] = [f"and {len(ranges) - _MAX_LISTED_RANGES + 1} more columns"]
    return ranges
