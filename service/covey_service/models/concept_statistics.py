"""The column statistics of an updated COBWEB model, from its tree: the earlier rows are not stored."""

import numpy as np

from covey_service.engines.base import FitResult
from covey_service.engines.cobweb.concepts import COUNT, MEAN, SUM_SQUARES
from covey_service.engines.cobweb.links import ROOT
from covey_service.engines.cobweb.tree import ConceptTree
from covey_service.preprocessing import moments
from covey_service.preprocessing.column_statistics import CODE_SPAN, ColumnStatistics
from covey_service.preprocessing.encoding import Encoding
from covey_service.preprocessing.inverse_scaling import unscale_values
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext


def compute_concept_statistics(
    result: FitResult, encoding: Encoding, execution: ExecutionContext
) -> ColumnStatistics:
    """Return the statistics of every row in the tree of `result`, by the cluster that it was inserted in."""
    tree, node_labels = ConceptTree.from_state(result.state), result.details["tree_labels"]
    cluster_nodes = np.flatnonzero(node_labels >= 0)
    nodes = np.append(cluster_nodes[np.argsort(node_labels[cluster_nodes])], ROOT)
    counts = tree.moments[nodes, :, COUNT]
    variances = tree.moments[nodes, :, SUM_SQUARES] / np.maximum(counts, 1) * (tree.cardinalities == 0)
    if encoding.scaling is not None:
        variances *= encoding.scaling[1] ** 2

    # A concept has no moments of logarithms, so each leaf stands for its rows at their mean.
    leaves = np.setdiff1d(np.arange(len(tree.parents)), tree.parents)
    leaf_values, leaf_sizes = _get_means(tree, leaves, encoding), tree.sizes[leaves].astype(np.float64)
    leaf_labels = _inherit_labels(tree.parents, node_labels)[leaves]
    _, leaf_moments = moments.compute_moments(
        leaf_values, leaf_labels, len(cluster_nodes), leaf_sizes, execution
    )
    means = _get_means(tree, nodes, encoding)
    if encoding.column_transform is not None:
        is_logarithmic = encoding.column_transform.directions != 0
        means = np.where(is_logarithmic, leaf_moments[moments.MEAN], means)
        variances = np.where(is_logarithmic, leaf_moments[moments.VARIANCE], variances)

    groups, categories = np.nonzero(tree.category_counts[nodes])
    columns = np.repeat(np.arange(len(tree.cardinalities)), tree.cardinalities)[categories]
    codes = categories - (np.cumsum(tree.cardinalities) - tree.cardinalities)[columns]
    return ColumnStatistics(
        sizes=tree.sizes[nodes],
        counts=counts,
        means=means,
        variances=variances,
        category_keys=(groups * len(tree.cardinalities) + columns) * CODE_SPAN + codes,
        category_counts=tree.category_counts[nodes[groups], categories].astype(np.int64),
        log_sums=leaf_moments[moments.NONZERO_COUNT :],
    )


def _get_means(tree: ConceptTree, nodes: Ints, encoding: Encoding) -> Floats:
    """Return (len(nodes), column_count) means in the table's units, with NaN where a node has no value."""
    means = np.where(tree.moments[nodes, :, COUNT] > 0, tree.moments[nodes, :, MEAN], np.nan)
    return unscale_values(means, encoding)


def _inherit_labels(parents: Ints, node_labels: Ints) -> Ints:
    """Give each descendant of a labeled node its label. `parents` is in breadth-first order."""
    labels, level_start = node_labels.astype(np.int64), ROOT + 1
    while level_start < len(parents):
        level = slice(level_start, int(np.searchsorted(parents, level_start)))
        labels[level] = np.maximum(labels[level], labels[parents[level]])
        level_start = level.stop
    return labels
