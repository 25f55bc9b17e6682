"""Nearest clusters by brute force: for any metric, and for too many columns for a tree."""

import numpy as np

from covey_service.neighbors import neighbor_lists
from covey_service.neighbors.neighbor_lists import LIST_LENGTH, MAX_NEIGHBORS, SEARCH_STAGE, NeighborLists
from covey_service.neighbors.tile_search import TileSearch
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

# How a distance d depends on the sizes a and b of two clusters of duplicates: it is d, 2abd / (a + b), or
# the mean over all pairs in their union, 2abd / ((a + b)(a + b - 1)).
UNWEIGHTED, WARD_WEIGHTING, UNION_MEAN_WEIGHTING = range(3)


@kernel
def _update_lists(
    weighting: int,
    block: Floats,
    start: int,
    stop: int,
    query_ids: Ints,
    groups: Floats,
    sizes: Floats,
    lists: NeighborLists,
) -> None:
    """Update each query's list with `block`, its distances to rows `start:stop`."""
    for query in range(len(query_ids)):
        query_id = query_ids[query]
        partial_list = neighbor_lists.create_partial_list(lists, np.inf)
        if start:
            partial_list = neighbor_lists.load_list(lists, query_id)
        group, size = groups[query_id], sizes[query_id]
        for row in range(start, stop, LIST_LENGTH):
            sums = simd.load_vector(block, query * block.shape[1] + row - start)
            divisors = simd.broadcast_like(sums, 1.0)
            if weighting != UNWEIGHTED:
                other_sizes = simd.load_vector(sizes, row)
                sums, divisors = sums * (other_sizes * (2 * size)), other_sizes + size
                if weighting == UNION_MEAN_WEIGHTING:
                    divisors *= divisors - 1.0
            if simd.to_bitmask(sums < divisors * partial_list[2]):
                # False for padding rows too, whose group is NaN.
                is_other_group = simd.absolute(simd.load_vector(groups, row) - group) > 0.0
                sums = simd.select_lanes(is_other_group, sums, np.inf)
                partial_list = neighbor_lists.insert_candidates(
                    partial_list, MAX_NEIGHBORS, sums, divisors, row
                )
        neighbor_lists.store_list(lists, query_id, partial_list, MAX_NEIGHBORS)


class ClusterTileSearch:
    """A search among the float64 rows of `values`, where row i is a cluster of `sizes[i]` duplicates."""

    def __init__(self, metric_code: int, values: Matrix, sizes: Floats, weighting: int = UNWEIGHTED) -> None:
        self.values = values
        self.tiles = TileSearch(metric_code, values)
        self.padded_sizes = self.tiles.pad_values(sizes, 1.0)
        self._weighting = weighting

    def search_clusters(
        self,
        query_ids: Ints,
        groups: Ints,
        lists: NeighborLists,
        execution: ExecutionContext,
        may_skip_later_rows: bool = False,
    ) -> None:
        """Fill each query's list with its nearest rows in other groups. `groups` has one entry per row."""
        padded_groups = self.tiles.pad_values(groups, np.nan)

        def search_block(first: int, last: int) -> None:
            execution.report_progress(SEARCH_STAGE, first, len(query_ids) - first)
            ids = query_ids[first:last]
            row_count = ids.max() + 1 if may_skip_later_rows else len(groups)
            for block, start, stop in self.tiles.iter_distance_blocks(self.values[ids], row_count):
                _update_lists(
                    self._weighting, block, start, stop, ids, padded_groups, self.padded_sizes, lists
                )

        execution.map_blocks(search_block, len(query_ids), self.tiles.task_size)

    def initialize_lists(self, lists: NeighborLists, execution: ExecutionContext) -> None:
        """Fill every row's list so that each pair is examined by at least one of its two rows."""
        all_rows = np.arange(len(self.values))
        self.search_clusters(all_rows, all_rows, lists, execution, may_skip_later_rows=True)
