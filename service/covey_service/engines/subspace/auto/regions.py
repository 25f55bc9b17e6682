"""Cluster regions, independent of the bins. They assign both the searched rows and new rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import State, get_state_array
from covey_service.engines.subspace.auto.binning import Scale, ScaledTable, scale_value
from covey_service.engines.subspace.auto.boxes import COLUMNS_PER_MISSING_VALUE
from covey_service.engines.subspace.auto.hyperplanes import FeatureMap, HalfSpace
from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.runtime.arrays import Array, Bools, Floats, Ints, as_float64, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require, require_width

_TASK_WORK = 20_000_000
_CELLS_PER_TASK = 200_000
_WORK_PER_ROW = 100  # cost of a row outside the bounds


class Region(NamedTuple):
    """The positions within the bounds that lie in an ellipsoid around an anchor.

    A box has one anchor, and a shape has many. The field order is stored.
    """

    columns: Ints
    lows: Floats
    highs: Floats
    radii: Floats
    anchors: Floats  # (anchors, columns)


# A box or a shape, or an intersection of half-spaces.
ClusterRegion = Region | tuple[HalfSpace, ...]


@kernel
def _mark_members(values: Floats, scale: Scale, region: Region, point: Floats, inside: Bools) -> None:
    for row in range(len(values)):
        inside[row], missing_allowance = False, len(point) // COLUMNS_PER_MISSING_VALUE
        for index in range(len(point)):
            column = region.columns[index]
            point[index] = scale_value(values[row, column], scale.origins[column], scale.spans[column])
            missing_allowance -= math.isnan(point[index])
            if (
                point[index] < region.lows[index]
                or point[index] > region.highs[index]
                or missing_allowance < 0
            ):
                break
        else:
            for anchor in range(len(region.anchors)):
                distance = 0.0
                for index in range(len(point)):
                    if not math.isnan(point[index]):
                        distance += (
                            (point[index] - region.anchors[anchor, index]) / region.radii[index]
                        ) ** 2
                if distance <= 1:
                    inside[row] = True
                    break


def compute_region_mask(values: Floats, scale: Scale, region: Region, execution: ExecutionContext) -> Bools:
    inside = np.empty(len(values), np.bool_)

    def mark_block(start: int, stop: int) -> None:
        _mark_members(values[start:stop], scale, region, np.empty(len(region.columns)), inside[start:stop])

    execution.map_blocks(mark_block, len(values), max(1, _TASK_WORK // (_WORK_PER_ROW + region.anchors.size)))
    return inside


def compute_half_space_mask(
    values: Floats,
    scale: Scale,
    feature_map: FeatureMap,
    paths: Sequence[Sequence[HalfSpace]],
    execution: ExecutionContext,
) -> Bools:
    """Return (paths, rows): whether each row of `values` lies in every half-space of each path."""
    masks = np.ones((len(paths), len(values)), np.bool_)
    scaled, columns = ScaledTable(values, scale, np.arange(len(values))), np.arange(values.shape[1])

    def mark_block(start: int, stop: int) -> None:
        features = feature_map.compute_features(scaled.get_positions(slice(start, stop), columns))
        for mask, path in zip(masks, paths):
            for half_space in path:
                mask[start:stop] &= half_space.compute_projections(features) > half_space.threshold

    if paths:
        execution.map_blocks(mark_block, len(values), max(256, _CELLS_PER_TASK // len(feature_map.columns)))
    return masks


def _load_regions(state: State, column_count: int) -> list[Region]:
    shapes = get_state_array(state, "region_shapes", "i", None, 2, within=range(1, 2**31)).tolist()
    total_width = sum(width for _, width in shapes)
    position_count = sum((3 + anchor_count) * width for anchor_count, width in shapes)
    columns = as_int64(get_state_array(state, "region_columns", "i", total_width, within=range(column_count)))
    positions = as_float64(get_state_array(state, "region_positions", "f", position_count))
    regions = []
    for anchor_count, width in shapes:
        region_columns, columns = np.split(columns, [width])
        block, positions = np.split(positions, [(3 + anchor_count) * width])
        block = block.reshape(-1, width)
        regions.append(Region(region_columns, block[0], block[1], block[2], block[3:]))
    return regions


@dataclass(frozen=True)
class RegionModel:
    """Assigns rows to the clusters of one search."""

    scale: Scale
    feature_map: FeatureMap
    regions: Sequence[ClusterRegion]

    def assign_rows(self, values: Floats, execution: ExecutionContext) -> RaggedArray:
        """Return, for each region, the rows of `values` that lie in it."""
        require_width(values, len(self.scale.spans))
        values, row_lists = as_float64(values), []
        paths = [region for region in self.regions if not isinstance(region, Region)]
        path_masks = iter(compute_half_space_mask(values, self.scale, self.feature_map, paths, execution))
        for region in self.regions:
            execution.raise_if_stopped()
            if isinstance(region, Region):
                row_lists.append(np.flatnonzero(compute_region_mask(values, self.scale, region, execution)))
            else:
                row_lists.append(np.flatnonzero(next(path_masks)))
        return RaggedArray.from_lists(row_lists)

    def to_state(self) -> State:
        regions = [region for region in self.regions if isinstance(region, Region)]
        state: dict[str, Array] = {
            "scale": np.array(self.scale),
            "region_shapes": np.array([region.anchors.shape for region in regions], np.int64).reshape(-1, 2),
            "region_columns": np.concatenate(
                [np.empty(0, np.int64), *(region.columns for region in regions)]
            ),
            # Each region's lows, highs, radii and anchors, in that order.
            "region_positions": np.concatenate(
                [np.empty(0), *(array.ravel() for region in regions for array in region[1:])]
            ),
        }
        paths = [() if isinstance(region, Region) else region for region in self.regions]
        if half_spaces := [half_space for path in paths for half_space in path]:
            state["path_lengths"] = np.array([len(path) for path in paths], np.int64)  # 0 for a `Region`
            state["feature_columns"] = self.feature_map.columns
            state["feature_parameters"] = np.array(self.feature_map[1:])
            state["half_space_vectors"] = np.array([half_space[:3] for half_space in half_spaces])
            state["half_space_thresholds"] = np.array([half_space.threshold for half_space in half_spaces])
        return state

    @classmethod
    def from_state(cls, state: State) -> "RegionModel":
        scale = Scale(*as_float64(get_state_array(state, "scale", "f", 2, None)))
        regions: list[ClusterRegion] = [*_load_regions(state, len(scale.spans))]
        if "path_lengths" not in state:
            return cls(scale, FeatureMap(np.empty(0, np.int64), *np.empty((4, 0))), regions)
        lengths = get_state_array(state, "path_lengths", "i", None, within=range(2**20))
        columns = as_int64(
            get_state_array(state, "feature_columns", "i", None, within=range(len(scale.spans)))
        )
        require(
            len(columns) > 0 and np.count_nonzero(lengths == 0) == len(regions),
            "the model's path_lengths array does not match its regions and features",
            reason=Reason.INVALID_MODEL,
        )
        parameters = get_state_array(state, "feature_parameters", "f", 4, len(columns))
        vectors = get_state_array(state, "half_space_vectors", "f", int(lengths.sum()), 3, len(columns))
        thresholds = get_state_array(state, "half_space_thresholds", "f", len(vectors))
        half_spaces = (
            HalfSpace(weights, means, loadings, threshold)
            for (weights, means, loadings), threshold in zip(vectors, thresholds)
        )
        for index in np.flatnonzero(lengths):
            regions.insert(index, tuple(islice(half_spaces, lengths[index])))
        return cls(scale, FeatureMap(columns, *parameters), regions)
