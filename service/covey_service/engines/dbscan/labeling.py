"""Runs DBSCAN's passes in parallel. The subspace searches cluster each subspace with it too."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from covey_service.engines.dbscan import passes, tile_passes
from covey_service.engines.dbscan.passes import DbscanState
from covey_service.neighbors import prefilter, radius
from covey_service.neighbors.kdtree import LANES, KdTree
from covey_service.neighbors.radius import map_leaves
from covey_service.runtime.arrays import Bools, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

_STAGES = ("counting neighbors", "linking core rows", "attaching border rows")
_MAX_FRACTION_BITS = 40


class DbscanLabeling(NamedTuple):
    labels: Ints  # by row
    is_core: Bools  # by row
    eps: Floats  # by cluster


def _quantize_weights(weights: Floats, min_points: int) -> tuple[Ints, int]:
    """Return the prefix sums of `weights`, and `min_points`, in fixed point.

    Integer sums do not depend on their order, so duplicate rows are all core or all non-core. Weights are
    rounded up, so that 0.3 and 0.7 reach 1.
    """
    weights = np.minimum(weights, min_points)
    scale = 1 << min(_MAX_FRACTION_BITS, 62 - math.frexp(weights.sum() + min_points)[1])
    return np.concatenate([[0], np.ceil(weights * scale).astype(np.int64).cumsum()]), min_points * scale


def _create_state(
    tree: KdTree, eps: float, min_points: int, weights: Floats | None, pair_filter: prefilter.Prefilter
) -> DbscanState:
    padded_row_count, node_count = len(tree.rows) + LANES, len(tree.starts)
    cumulative_weights = np.empty(0, np.int64)
    if weights is not None:
        cumulative_weights, min_points = _quantize_weights(weights[tree.rows], min_points)
    return DbscanState(
        squared_eps=eps * eps,
        min_points=min_points,
        cumulative_weights=cumulative_weights,
        prefilter=pair_filter,
        counts=np.zeros(padded_row_count, np.int64),
        leaf_filters=np.zeros(padded_row_count, np.int64),
        parents=np.arange(padded_row_count),
        core_masks=np.empty(node_count, np.int64),
        common_roots=np.full(node_count, passes.NO_COMMON_ROOT),
    )


def _create_labeling(tree: KdTree, state: DbscanState, eps: float) -> DbscanLabeling:
    labels, is_core = np.empty(len(tree.rows), np.int64), np.empty(len(tree.rows), np.bool_)
    return DbscanLabeling(labels, is_core, np.full(passes.assign_labels(tree, state, labels, is_core), eps))


def count_neighbors(
    tree: KdTree,
    eps: float,
    min_points: int,
    execution: ExecutionContext,
    stage: str = "",
    weights: Floats | None = None,
) -> DbscanState:
    """Run the first pass: the result's `counts` are by position, and exact below `min_points`."""
    state = _create_state(tree, eps, min_points, weights, prefilter.build_prefilter(tree, eps, execution))
    map_leaves(tree, partial(passes.count_neighbors, tree, state), execution, stage)
    return state


def label_rows(
    tree: KdTree,
    eps: float,
    min_points: int,
    execution: ExecutionContext,
    report_progress: bool = False,
    weights: Floats | None = None,
) -> DbscanLabeling:
    """Cluster the rows of `tree`, whose leaves hold at most `radius.LEAF_ROWS` rows. `weights` are by row."""
    count_stage, link_stage, attach_stage = _STAGES if report_progress else ("", "", "")
    state = count_neighbors(tree, eps, min_points, execution, count_stage, weights)
    radius.propagate_masks(state.core_masks)
    if state.core_masks[0]:
        map_leaves(tree, partial(passes.link_cores, tree, state), execution, link_stage)
        map_leaves(
            tree,
            partial(passes.attach_borders, tree, state, np.empty(len(tree.rows))),
            execution,
            attach_stage,
        )
    return _create_labeling(tree, state, eps)


def label_rows_by_tiles(
    metric_code: int,
    values: Matrix,
    eps: float,
    min_points: int,
    weights: Floats | None,
    execution: ExecutionContext,
) -> DbscanLabeling:
    """Cluster float64 `values` by the Manhattan, Hamming or Gower distance."""
    tree, tiles = tile_passes.build_tiles(metric_code, values, eps, execution)
    state = _create_state(tree, eps, min_points, weights, prefilter.NO_PREFILTER)
    kernels = (tile_passes.count_neighbors, tile_passes.link_cores, tile_passes.attach_borders)
    for stage, run_pass in zip(_STAGES, kernels):
        map_leaves(tree, partial(tile_passes.process_leaves, run_pass, tree, tiles, state), execution, stage)
    return _create_labeling(tree, state, eps)
