"""The descent of a row from the root: insertion, which restructures the tree, and classification.

The category utility of a node's children is (sum of their scores - node's score) / (child count * node's
size). The node's size is the same for every operator, so that factor is omitted here.
"""

from typing import NamedTuple

from covey_service.engines.cobweb.concepts import (
    ConceptStatistics,
    add_row,
    merge_statistics,
    score_concept,
    update_precisions,
)
from covey_service.engines.cobweb.links import (
    NO_NODE,
    ROOT,
    TreeLinks,
    allocate_leaf,
    attach_child,
    detach_child,
    enforce_max_height,
    has_free_nodes,
    remove_node,
)
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

# Without a limit, rows with no value in common would each create a child, at quadratic cost.
MAX_CHILDREN = 64
# The statistics arrays end with two nodes outside the tree: one always empty, one for evaluating a merge.
RESERVED_NODE_COUNT = 2
_EMPTY_NODE, _SCRATCH_NODE = -1, -2
_JOIN, _CREATE, _MERGE, _SPLIT = range(4)
_PREFER_SMALLER, _PREFER_LARGER = -1, 1
_TOLERANCE_PER_VALUE = 1e-13  # scores tie if they differ by less than this times the node's value count


class ChildScores(NamedTuple):
    """The scores of a node's children for one row. A gain is the increase from adding the row."""

    child_count: int
    score_sum: float  # without the row
    best_child: int  # the child with the highest gain
    best_score: float
    best_gain: float
    second_child: int
    second_score: float


@inline_kernel
def _compute_tolerance(concepts: ConceptStatistics, node: int) -> float:
    return float(_TOLERANCE_PER_VALUE * concepts.sizes[node] * len(concepts.precisions))


@inline_kernel
def _is_better(gain_difference: float, tie_break: int, tolerance: float) -> bool:
    return gain_difference > tolerance or (gain_difference >= -tolerance and tie_break > 0)


@subkernel
def _score_children(
    concepts: ConceptStatistics, links: TreeLinks, node: int, row: Floats, size_preference: int
) -> ChildScores:
    """Find the two children with the highest gain. Ties go by `size_preference`, then to the newer child."""
    tolerance, sizes = _compute_tolerance(concepts, node), concepts.sizes
    child_count, best, second = 0, NO_NODE, NO_NODE
    score_sum = best_score = best_gain = second_score = second_gain = 0.0
    child = links.first_child[node]
    while child != NO_NODE:
        score, gain = score_concept(concepts, child, row)
        child_count, score_sum = child_count + 1, score_sum + score
        if best == NO_NODE or _is_better(
            gain - best_gain, size_preference * (sizes[child] - sizes[best]), tolerance
        ):
            second, second_score, second_gain = best, best_score, best_gain
            best, best_score, best_gain = child, score, gain
        elif second == NO_NODE or _is_better(
            gain - second_gain, size_preference * (sizes[child] - sizes[second]), tolerance
        ):
            second, second_score, second_gain = child, score, gain
        child = links.next_sibling[child]
    return ChildScores(child_count, score_sum, best, best_score, best_gain, second, second_score)


@subkernel
def _score_with_row(concepts: ConceptStatistics, node: int, row: Floats) -> float:
    score, gain = score_concept(concepts, node, row)
    return score + gain


@inline_kernel
def _choose_operator(
    concepts: ConceptStatistics,
    node: int,
    row: Floats,
    singleton_score: float,
    children: ChildScores,
    grandchildren: ChildScores,
) -> int:
    """Return the operator with the highest category utility; on a tie, the first.

    `singleton_score` is that of a concept with only `row`. `grandchildren` are the best child's children.
    """
    tolerance = _compute_tolerance(concepts, node)
    baseline = children.score_sum - _score_with_row(concepts, node, row)
    operator, max_utility = _JOIN, (baseline + children.best_gain) / children.child_count
    utility = (baseline + singleton_score) / (children.child_count + 1)
    if children.child_count < MAX_CHILDREN and utility > max_utility + tolerance:
        operator, max_utility = _CREATE, utility
    if children.child_count > 2:
        merge_statistics(concepts, children.best_child, children.second_child, _SCRATCH_NODE)
        merged_score = _score_with_row(concepts, _SCRATCH_NODE, row)
        numerator = baseline - children.best_score - children.second_score + merged_score
        utility = numerator / (children.child_count - 1)
        if utility > max_utility + tolerance:
            operator, max_utility = _MERGE, utility
    split_child_count = children.child_count - 1 + grandchildren.child_count
    if grandchildren.child_count and split_child_count <= MAX_CHILDREN:
        numerator = baseline - children.best_score + grandchildren.score_sum + grandchildren.best_gain
        if numerator / split_child_count > max_utility + tolerance:
            operator = _SPLIT
    return operator


@subkernel
def _create_child(concepts: ConceptStatistics, links: TreeLinks, parent: int, left: int, right: int) -> int:
    """Create a leaf under `parent` with the merged statistics of the nodes `left` and `right`."""
    child = allocate_leaf(links, parent)
    merge_statistics(concepts, left, right, child)
    return child


@inline_kernel
def _create_singleton(concepts: ConceptStatistics, links: TreeLinks, parent: int, row: Floats) -> None:
    add_row(concepts, _create_child(concepts, links, parent, _EMPTY_NODE, _EMPTY_NODE), row)


@inline_kernel
def _merge_children(concepts: ConceptStatistics, links: TreeLinks, node: int, children: ChildScores) -> int:
    """Move the two best children of `node` under a new child, and return that child."""
    merged = _create_child(concepts, links, node, children.best_child, children.second_child)
    for child in (children.best_child, children.second_child):
        detach_child(links, child)
        attach_child(links, merged, child)
    return merged


@kernel
def insert_rows(
    concepts: ConceptStatistics, links: TreeLinks, values: Matrix, acuity: float, cutoff: float
) -> bool:
    """Insert the rows of `values` in order. Return False if no node is free; the tree is then invalid."""
    for index in range(len(values)):
        row = values[index]
        update_precisions(concepts, row, acuity)
        singleton_score = _score_with_row(concepts, _EMPTY_NODE, row)
        # Invariant: every ancestor of `node` includes the row, and `children` scores the children of `node`.
        node = ROOT
        children = _score_children(concepts, links, node, row, _PREFER_SMALLER)
        while True:
            if not has_free_nodes(links):
                return False
            if not children.child_count:
                # `cutoff` bounds the utility times the leaf's size. The utility itself decreases with that
                # size, so after many duplicates of one row no other row could create a concept.
                utility = (singleton_score - score_concept(concepts, node, row)[1]) / 2
                if concepts.sizes[node] and utility > cutoff + _compute_tolerance(concepts, node):
                    _create_child(concepts, links, node, node, _EMPTY_NODE)
                    _create_singleton(concepts, links, node, row)
                break
            grandchildren = _score_children(concepts, links, children.best_child, row, _PREFER_SMALLER)
            operator = _choose_operator(concepts, node, row, singleton_score, children, grandchildren)
            if operator == _CREATE:
                _create_singleton(concepts, links, node, row)
                break
            if operator == _JOIN:
                add_row(concepts, node, row)
                node, children = children.best_child, grandchildren
                continue
            if operator == _MERGE:
                add_row(concepts, node, row)
                node = _merge_children(concepts, links, node, children)
            else:
                remove_node(links, children.best_child)
            children = _score_children(concepts, links, node, row, _PREFER_SMALLER)
        add_row(concepts, node, row)
        enforce_max_height(links, node)
    return True


@kernel
def classify_rows(
    concepts: ConceptStatistics, links: TreeLinks, node_labels: Ints, values: Matrix, labels: Ints
) -> None:
    """Descend to each row's best child until a node has a label. Every root-to-leaf path has such a node."""
    for index in range(len(values)):
        node = ROOT
        while node_labels[node] < 0:
            node = _score_children(concepts, links, node, values[index], _PREFER_LARGER).best_child
        labels[index] = node_labels[node]
