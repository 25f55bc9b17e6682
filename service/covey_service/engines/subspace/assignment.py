"""The model of a lattice search: it stores each cluster's core rows, and assigns new rows to the clusters."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import State, get_state_array
from covey_service.engines.subspace.base import Assigner
from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.neighbors import radius
from covey_service.neighbors.tree_search import TreeSearch
from covey_service.runtime.arrays import NOISE, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require

_INT32_LIMIT = 2**31
_TASK_ROWS = 1 << 14


class _SubspaceIndex(NamedTuple):
    """The core rows of all clusters in one subspace."""

    columns: Ints
    core_search: TreeSearch
    core_clusters: Ints  # the cluster index of each core row


@kernel
def _gather_coordinates(
    values: Floats, column_offsets: Ints, columns: Ints, row_offsets: Ints, rows: Ints, out: Floats
) -> None:
    """Concatenate each cluster's submatrix of `values`, in row-major order, into the flat `out`."""
    index = 0
    for cluster in range(len(row_offsets) - 1):
        for row in rows[row_offsets[cluster] : row_offsets[cluster + 1]]:
            for column in columns[column_offsets[cluster] : column_offsets[cluster + 1]]:
                out[index] = values[row, column]
                index += 1


def build_state(values: Floats, columns: RaggedArray, core_rows: RaggedArray, eps: Floats) -> State:
    """Store each cluster's `eps`, and its `core_rows` projected on its `columns`. Row indices break ties."""
    coordinates = np.empty(columns.sizes @ core_rows.sizes)
    _gather_coordinates(
        values, columns.offsets, columns.values, core_rows.offsets, core_rows.values, coordinates
    )
    return {
        "eps": eps,
        "column_counts": columns.sizes,
        "columns": columns.values,
        "core_counts": core_rows.sizes,
        "core_rows": core_rows.values,
        "cells": coordinates,
    }


def _load_state(state: State) -> tuple[Floats, RaggedArray, RaggedArray, list[Floats]]:
    """Validate `state`. Return each cluster's eps, columns, core rows and flat core coordinates."""
    eps = get_state_array(state, "eps", "f", None).astype(np.float64)
    require(
        ((eps > 0) & np.isfinite(eps)).all(),
        "the model's eps array must be positive and finite",
        reason=Reason.INVALID_MODEL,
    )
    column_counts, core_counts = (  # version 0.1.0 could store a cluster with no core row
        get_state_array(state, key, "i", len(eps), within=range(min_count, _INT32_LIMIT)).astype(np.int64)
        for key, min_count in (("column_counts", 1), ("core_counts", 0))
    )
    columns = get_state_array(state, "columns", "i", column_counts.sum(), within=range(_INT32_LIMIT))
    core_rows = get_state_array(state, "core_rows", "i", core_counts.sum())
    coordinates = get_state_array(state, "cells", "f", int(column_counts @ core_counts))
    require(
        np.isfinite(coordinates).all(), "the model's cells array must be finite", reason=Reason.INVALID_MODEL
    )
    return (
        eps,
        RaggedArray.from_sizes(column_counts, columns),
        RaggedArray.from_sizes(core_counts, core_rows),
        np.split(coordinates, np.cumsum(column_counts * core_counts)[:-1]),
    )


def _build_indexes(
    eps: Floats, columns: RaggedArray, core_rows: RaggedArray, coordinates: list[Floats]
) -> list[_SubspaceIndex]:
    clusters_by_subspace = defaultdict(list)
    for cluster, cluster_columns in enumerate(columns):
        if len(core_rows[cluster]):
            clusters_by_subspace[cluster_columns.tobytes()].append(cluster)
    indexes, core_counts = [], core_rows.sizes
    for clusters in clusters_by_subspace.values():
        order = np.argsort(np.concatenate([core_rows[cluster] for cluster in clusters]))
        core_clusters = np.repeat(clusters, core_counts[clusters])[order]
        points = np.concatenate([coordinates[cluster] for cluster in clusters]).reshape(len(order), -1)[order]
        scale = radius.compute_underflow_scale(eps[clusters].min())
        core_search = TreeSearch(points, eps[core_clusters], scale, ExecutionContext())
        indexes.append(_SubspaceIndex(columns[clusters[0]], core_search, core_clusters))
    return indexes


def create_assigner(state: State) -> Assigner:
    """In each subspace, a row is assigned to the nearest core row that has it within its cluster's eps."""
    eps, columns, core_rows, coordinates = _load_state(state)
    indexes = _build_indexes(eps, columns, core_rows, coordinates)
    max_column = int(columns.values.max(initial=-1))

    def assign_rows(values: Matrix, execution: ExecutionContext) -> RaggedArray:
        require(
            values.shape[1] > max_column,
            f"the model uses column {max_column}, but the rows have {values.shape[1]} columns",
            reason=Reason.SCHEMA_MISMATCH,
            column=str(max_column),
        )

        def query_subspaces(start: int, stop: int) -> list[tuple[Ints, Ints]]:
            """Return, for each subspace, the assigned rows' cluster indices and their row indices."""
            matches = []
            for index in indexes[start:stop]:
                nearest = index.core_search.find_nearest(values.take(index.columns, axis=1), execution)[0]
                rows = np.flatnonzero(nearest != NOISE)
                matches.append((index.core_clusters[nearest[rows]], rows))
            return matches

        blocks = execution.map_blocks(query_subspaces, len(indexes), 1 + _TASK_ROWS // (len(values) + 16))
        matches = [(np.empty(0, np.int64),) * 2, *(pair for block in blocks for pair in block)]
        clusters, rows = (np.concatenate(arrays) for arrays in zip(*matches))
        return RaggedArray.from_sizes(
            np.bincount(clusters, minlength=len(eps)), rows[np.argsort(clusters, kind="stable")]
        )

    return assign_rows
