"""A heatmap of the clusters' means and categories."""

from covey.report.charts import Heatmap, HeatmapCell, HeatmapRow, Section, truncate_text
from covey.report.cluster_tables import rank_columns
from covey.results.display import format_number
from covey.results.profile import Profile, Trait

MAX_PROFILE_CLUSTERS = 40
_MAX_CLUSTERS_ACROSS = 8  # with more, each cluster is a row
_MAX_COLUMNS_DOWN, _MAX_COLUMNS_ACROSS = 20, 8
_HIGH_COLOR, _LOW_COLOR = "#d1495b", "#1b8a8f"
_SATURATING_EFFECT = 2.5  # standard deviations


def create_profile_figure(title: str, profile: Profile, clusters: list[int], cluster_count: int) -> Section:
    """Show `clusters`, the largest of `cluster_count`, in the columns that differ most between clusters."""
    is_transposed, ranked_columns = len(clusters) > _MAX_CLUSTERS_ACROSS, rank_columns(profile)
    rows: list[HeatmapRow] = []
    for index in ranked_columns[: _MAX_COLUMNS_ACROSS if is_transposed else _MAX_COLUMNS_DOWN]:
        traits = [profile.get_trait(cluster, index) for cluster in clusters]
        if first := next(filter(None, traits), None):
            overall = HeatmapCell("" if first.category is not None else _format_mean(first, first.overall))
            rows.append((first.column, [*map(_create_cell, traits), overall]))
    caption = "Each cluster's mean: red above the whole table's, teal below it."
    if any(not cells[-1].text for _, cells in rows):
        caption += " A category is the most over-represented one, with its share in the cluster and overall."
    if len(clusters) < cluster_count:
        caption += f" These are the {len(clusters)} largest clusters."
    if len(rows) < len(ranked_columns):
        caption += f" These are the {len(rows)} columns that differ most."
    heatmap = Heatmap([*clusters, "all rows"], rows)
    if is_transposed:
        columns = map(list, zip(*(cells for _, cells in rows)))
        heatmap = Heatmap([name for name, _ in rows], [*zip(heatmap.column_headings, columns)])
    return Section(title, caption, heatmap=heatmap, is_wide=True)


def _format_mean(trait: Trait, mean: float) -> str:
    return f"{mean:.0%}" if trait.is_flag else format_number(mean)


def _create_cell(trait: Trait | None) -> HeatmapCell:
    if trait is None:
        return HeatmapCell()
    text = _format_mean(trait, trait.inside)
    if trait.category is not None:
        text = f"{truncate_text(trait.category, 20)} ({trait.inside:.0%} vs {trait.overall:.0%})"
    color = _HIGH_COLOR if trait.effect > 0 else _LOW_COLOR
    opacity = 0.7 * min(abs(trait.effect) / _SATURATING_EFFECT, 1)
    return HeatmapCell(text, color, opacity, f"{trait.effect:+.1f} standard deviations")
