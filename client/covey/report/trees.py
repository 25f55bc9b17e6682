"""The figures of a hierarchy: a dendrogram, and HDBSCAN's condensed tree."""

import numpy as np

from covey.report.charts import NEUTRAL_COLOR, Axis, Chart, Section, get_cluster_color
from covey.results.model import Tree
from covey.type_aliases import NumpyArray

_MAX_DENDROGRAM_LEAVES, _MAX_CONDENSED_NODES = 32, 63


def _format_size(size: float) -> str:
    return f"{size:.0f}" if size < 1000 else f"{size // 1000:.0f}k"


def create_dendrogram(linkage: NumpyArray, labels: NumpyArray) -> Section:
    """Draw the last merges of SciPy's `linkage` matrix, in which merge m creates node row_count + m."""
    labels, row_count = labels[labels >= 0], len(linkage) + 1
    leaf_count = min(row_count, _MAX_DENDROGRAM_LEAVES)
    first_drawn_node, first_cut_node = 2 * row_count - leaf_count, 2 * row_count - len(np.unique(labels))
    y_axis = Axis.from_values("distance", [0, linkage[-leaf_count:, 2].max()])
    chart = Chart(Axis("rows in each branch", -1, leaf_count), y_axis, width=1040)

    def get_node_color(node: int) -> str:
        if node >= first_cut_node:
            return NEUTRAL_COLOR
        while node >= row_count:
            node = int(linkage[node - row_count, :2].min())
        return get_cluster_color(int(labels[node]))

    def draw_subtree(node: int) -> tuple[float, float]:
        """Return the coordinates of `node`."""
        if node < first_drawn_node:
            size = int(linkage[node - row_count, 3]) if node >= row_count else 1
            leaf_index = len(chart.x_axis.ticks)
            chart.x_axis.ticks[leaf_index] = _format_size(size)
            return leaf_index, 0
        children, height = linkage[node - row_count, :2].astype(int).tolist(), linkage[node - row_count, 2]
        child_points = [*map(draw_subtree, children)]
        middle = (child_points[0][0] + child_points[1][0]) / 2
        for child, (x, y) in zip(children, child_points):
            chart.add_polyline("line", [x, x, middle], [y, height, height], get_node_color(child))
        return middle, height

    draw_subtree(2 * row_count - 2)
    caption = f"The last {leaf_count - 1} merges. A branch that lies within one cluster has its color."
    return Section("Dendrogram", caption, chart, is_wide=True)


def create_condensed_tree(tree: Tree) -> Section:
    """Draw HDBSCAN's largest cluster nodes, each as a vertical line from its birth to its death distance."""
    assert tree.birth_distances is not None and tree.death_distances is not None
    # A parent is at least as large as its children and precedes them, so this set is a subtree.
    drawn_nodes = set(np.argsort(-tree.sizes, kind="stable")[:_MAX_CONDENSED_NODES].tolist())
    children = {
        node: [child for child in tree.children(node).tolist() if child in drawn_nodes]
        for node in drawn_nodes
    }
    deaths = tree.death_distances
    births = np.where(tree.parents < 0, deaths, tree.birth_distances)  # the root's birth is unbounded
    leaf_count = sum(not nodes for nodes in children.values())
    chart = Chart(
        Axis("rows in each branch", -1, leaf_count),
        Axis.from_values("distance", [0, births.max()]),
        width=1040,
    )

    def draw_subtree(node: int, cluster: int) -> float:
        """Return the x coordinate of `node`, which lies within `cluster`, or within none if that is -1."""
        cluster = max(cluster, int(tree.labels[node]))
        color = NEUTRAL_COLOR if cluster < 0 else get_cluster_color(cluster)
        if child_xs := [draw_subtree(child, cluster) for child in children[node]]:
            x = (child_xs[0] + child_xs[-1]) / 2
            chart.add_polyline("line", [child_xs[0], child_xs[-1]], [deaths[node]] * 2, color)
        else:
            x = len(chart.x_axis.ticks)
            chart.x_axis.ticks[x] = _format_size(tree.sizes[node])
        chart.add_polyline("line", [x, x], [births[node], deaths[node]], color)
        if tree.labels[node] >= 0:
            chart.add_label(x, (births[node] + deaths[node]) / 2, str(cluster), color)
        return x

    draw_subtree(0, -1)
    caption = "Each branch is a dense region over a range of distances. The selected clusters are in color."
    if len(drawn_nodes) < len(tree.sizes):
        caption += f" These are the {len(drawn_nodes)} largest of {len(tree.sizes):,} branches."
    return Section("Condensed tree", caption, chart, is_wide=True)
