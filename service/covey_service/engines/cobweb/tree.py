"""The immutable form of a concept tree: flat arrays in breadth-first order, as stored and returned."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import FitDetails, State, get_state_array
from covey_service.engines.cobweb.concepts import COUNT, MEAN, SUM_SQUARES, ConceptStatistics
from covey_service.engines.cobweb.descent import RESERVED_NODE_COUNT
from covey_service.engines.cobweb.links import NO_NODE, ROOT, TreeLinks, link_nodes, traverse_breadth_first
from covey_service.runtime.arrays import Floats, Ints, as_float64, as_int64, as_kernel_array
from covey_service.runtime.validation import require


def estimate_node_bytes(column_count: int, total_category_count: int) -> int:
    """Return a node's peak bytes: its immutable form, plus either its mutable form or its `FitDetails`."""
    return 128 + 60 * column_count + 8 * total_category_count


def _compute_category_offsets(cardinalities: Ints) -> Ints:
    return np.concatenate(([0], np.cumsum(cardinalities)))


@dataclass(frozen=True)
class ConceptTree:
    """`sizes`, `moments` and `category_counts` are as in `ConceptStatistics`."""

    cardinalities: Ints  # (column_count,): the number of categories, or 0 for a numeric column
    parents: Ints  # (node_count,): non-decreasing, so siblings are contiguous
    sizes: Ints
    moments: Floats
    category_counts: Ints

    @classmethod
    def create_empty(cls, column_count: int) -> Self:
        return cls(
            cardinalities=np.zeros(column_count, np.int64),
            parents=np.array([NO_NODE]),
            sizes=np.zeros(1, np.int64),
            moments=np.zeros((1, column_count, 3)),
            category_counts=np.zeros((1, 0), np.int32),
        )

    @classmethod
    def from_links(cls, concepts: ConceptStatistics, links: TreeLinks) -> Self:
        """Compact a mutable tree. The result does not depend on which node indices were allocated."""
        order, parents = np.empty_like(links.first_child), np.empty_like(links.first_child)
        node_count = traverse_breadth_first(links, order, parents)
        nodes = order[:node_count]
        return cls(
            cardinalities=np.diff(concepts.category_offsets),
            parents=parents[:node_count].copy(),
            sizes=concepts.sizes[nodes],
            moments=concepts.moments[nodes],
            category_counts=concepts.category_counts[nodes],
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Validate and load the arrays of `to_state`."""
        cardinalities = get_state_array(state, "categories", "i", None, within=range(2**31))
        parents = get_state_array(state, "parents", "i", None)
        node_count = len(parents)
        require(
            parents[:1].tolist() == [NO_NODE]
            and (parents[1:] >= np.maximum(parents[:-1], ROOT)).all()
            and (parents < np.arange(node_count)).all(),
            "the model's parents array is not a tree in breadth-first order",
            reason=Reason.INVALID_MODEL,
        )
        return cls(
            as_int64(cardinalities),
            as_int64(parents),
            as_int64(get_state_array(state, "sizes", "i", node_count)),
            as_float64(get_state_array(state, "moments", "f", node_count, len(cardinalities), 3)),
            as_kernel_array(
                get_state_array(state, "tallies", "i", node_count, cardinalities.sum()), np.int32
            ),
        )

    def to_state(self) -> State:
        return {
            "categories": self.cardinalities,
            "parents": self.parents,
            "sizes": self.sizes,
            "moments": self.moments,
            "tallies": self.category_counts,
        }

    def view_statistics(self) -> ConceptStatistics:
        """Return statistics that share this tree's arrays. No row may be inserted into them."""
        offsets, precisions = _compute_category_offsets(self.cardinalities), np.empty(len(self.cardinalities))
        return ConceptStatistics(self.sizes, self.moments, self.category_counts, offsets, precisions)

    def copy_statistics(self, capacity: int, cardinalities: Ints) -> ConceptStatistics:
        """Return a copy sized for `capacity` nodes and `cardinalities`. Unused pages are never committed."""
        node_count, length, column_count = (
            len(self.parents),
            capacity + RESERVED_NODE_COUNT,
            len(cardinalities),
        )
        sizes, moments = np.zeros(length, np.int64), np.zeros((length, column_count, 3))
        sizes[:node_count], moments[:node_count] = self.sizes, self.moments
        offsets = _compute_category_offsets(cardinalities)
        category_counts = np.zeros((length, offsets[-1]), np.int32)
        old_offsets = _compute_category_offsets(self.cardinalities)
        for offset, old_offset, cardinality in zip(offsets, old_offsets, self.cardinalities):
            old_counts = self.category_counts[:, old_offset : old_offset + cardinality]
            category_counts[:node_count, offset : offset + cardinality] = old_counts
        return ConceptStatistics(sizes, moments, category_counts, offsets, np.empty(column_count))

    def build_links(self, capacity: int) -> TreeLinks:
        """Return links for `capacity` nodes, with the unused nodes on the free list."""
        node_count = len(self.parents)
        parent, first_child = np.full((2, capacity), NO_NODE)
        next_sibling = np.arange(1, capacity + 1)
        next_sibling[-1] = NO_NODE
        free_head = np.array([node_count if node_count < capacity else NO_NODE])
        links = TreeLinks(parent, first_child, next_sibling, np.zeros(capacity, np.int64), free_head)
        link_nodes(links, self.parents)
        return links

    def compute_node_labels(self, depth: int) -> Ints:
        """Label the nodes at `depth` and the shallower leaves, by decreasing size. Other nodes get -1."""
        level_stop = ROOT + 1
        for _ in range(depth):
            level_stop = int(np.searchsorted(self.parents, level_stop))
        is_cluster = np.ones(level_stop, np.bool_)
        is_cluster[self.parents[1:level_stop]] = False
        nodes = np.flatnonzero(is_cluster)
        labels = np.full(len(self.parents), -1)
        labels[nodes[np.argsort(-self.sizes[nodes], kind="stable")]] = np.arange(len(nodes))
        return labels

    def build_details(self, depth: int) -> FitDetails:
        """Summarize each node: mean and standard deviation, or the mode and its relative frequency."""
        value_counts = np.where(self.moments[:, :, COUNT] > 0, self.moments[:, :, COUNT], np.nan)
        centers = self.moments[:, :, MEAN].copy()
        spreads = np.sqrt(self.moments[:, :, SUM_SQUARES] / value_counts)
        offsets, nodes = _compute_category_offsets(self.cardinalities), np.arange(len(self.parents))
        for column in np.flatnonzero(self.cardinalities):
            category_counts = self.category_counts[:, offsets[column] : offsets[column + 1]]
            centers[:, column] = modes = category_counts.argmax(axis=1)
            spreads[:, column] = category_counts[nodes, modes] / value_counts[:, column]
        centers[np.isnan(value_counts)] = np.nan
        return {
            "tree_parents": self.parents,
            "tree_sizes": self.sizes,
            "tree_labels": self.compute_node_labels(depth),
            "tree_centers": centers,
            "tree_spreads": spreads,
        }
