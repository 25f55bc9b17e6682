"""The messages of SearchSubspaces."""

import itertools
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import Message

from covey.transport.envelope import Envelope
from covey.transport.fields import get_optional_field
from covey.v1.search_pb2 import (
    ClusterBatch,
    ColumnGroup,
    SearchSubspacesRequest,
    SearchSubspacesResponse,
    SearchSummary,
)
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.models.provenance_serialization import decode_engine_spec
from covey_service.operations.search import SearchBatch, SearchCommand, SearchReport
from covey_service.rpc.converters.resources import decode_persistence
from covey_service.rpc.converters.tables import decode_preprocessing, decode_table
from covey_service.runtime.arrays import Array
from covey_service.runtime.validation import require

# About 1 MB of messages, or 16 MB of arrays.
_PLAIN_BATCH_WEIGHT, _PACKED_BATCH_WEIGHT = 1 << 18, 1 << 22


def decode_request(request: Envelope[SearchSubspacesRequest]) -> SearchCommand:
    message = request.message
    is_stored = message.store or bool(message.name)
    require(
        is_stored or not message.HasField("ttl"), "a search that is not stored has no ttl", parameter="ttl"
    )
    return SearchCommand(
        table=decode_table(request, message.table),
        method=decode_engine_spec(request, message.method),
        preprocessing=decode_preprocessing(message),
        persistence=decode_persistence(request, message.name) if is_stored else None,
        truth=request.get_optional_array(message, "truth"),
        max_dimensions=get_optional_field(message, "max_dimensions"),
        max_subspaces=get_optional_field(message, "max_subspaces"),
        keeps_redundant=message.redundant,
        with_silhouette=message.silhouette,
        with_provisional=message.provisional,
        batch_weight=_PACKED_BATCH_WEIGHT if message.packed else _PLAIN_BATCH_WEIGHT,
    )


def encode_batch(request: SearchSubspacesRequest, batch: SearchBatch) -> Envelope[SearchSubspacesResponse]:
    """Return `batch` as packed arrays or as one message for each cluster, as `request` specifies."""
    response = Envelope(SearchSubspacesResponse())
    target, columns, rows = response.message.batch, batch.clusters.columns, batch.clusters.rows
    target.provisional = batch.is_provisional
    for description in batch.descriptions:
        message = target.descriptions.add(
            lift=description.lift, stability=description.stability, parent=description.parent
        )
        for condition in description.conditions:
            message.conditions.add(
                column=condition.column,
                low=condition.low,
                high=condition.high,
                categories=condition.categories,
            )
    if request.packed:
        response.attach_array(target.packed.column_counts, columns.sizes)
        response.attach_array(target.packed.columns, columns.values)
        response.attach_array(target.packed.row_counts, rows.sizes)
        response.attach_array(target.packed.rows, rows.values)
        response.attach_array(target.packed.strengths, batch.clusters.strengths)
        response.attach_array(target.packed.lows, batch.lows)
        response.attach_array(target.packed.highs, batch.highs)
        return response
    for index, (start, stop) in enumerate(itertools.pairwise(columns.offsets)):
        target.clusters.add(
            columns=columns[index].tolist(),
            rows=rows[index].tolist(),
            strength=batch.clusters.strengths[index],
            lows=batch.lows[start:stop].tolist(),
            highs=batch.highs[start:stop].tolist(),
        )
    return response


def encode_summary(report: SearchReport) -> Envelope[SearchSubspacesResponse]:
    summary = SearchSummary(
        complete=not report.stop_reason,
        reason=report.stop_reason,
        scores=report.scores,
        undefined=report.undefined_reasons,
        constant_columns=report.constant_columns,
        correlated_columns=[ColumnGroup(columns=group) for group in report.correlated_columns],
        subspaces=report.subspace_count,
        depth=report.depth,
        clusters_found=report.total_cluster_count,
        rows=report.row_count,
        column_names=report.column_names,
        model_id=report.model.metadata.identity.id if report.model else "",
    )
    return Envelope(SearchSubspacesResponse(summary=summary), keep_alive=report.model)


def decode_clusters(envelope: Envelope[Message], batch: ClusterBatch) -> SubspaceClusters:
    """Return the columns and rows of the clusters in `batch`, which lies within `envelope`."""
    if batch.HasField("packed"):
        packed, get_array = batch.packed, envelope.get_array
        columns = _build_ragged_array("column", get_array(packed.column_counts), get_array(packed.columns))
        rows = _build_ragged_array("row", get_array(packed.row_counts), get_array(packed.rows))
    else:
        columns = _decode_index_lists("column", [cluster.columns for cluster in batch.clusters])
        rows = _decode_index_lists("row", [cluster.rows for cluster in batch.clusters])
    require(len(columns) == len(rows), "column_counts and row_counts differ in length")
    return SubspaceClusters(columns, rows, np.zeros(len(columns)))


def _decode_index_lists(axis_name: str, index_lists: Sequence[Sequence[int]]) -> RaggedArray:
    sizes = np.array([len(indices) for indices in index_lists], np.int64)
    return _build_ragged_array(axis_name, sizes, np.fromiter(itertools.chain(*index_lists), np.int64))


def _build_ragged_array(axis_name: str, sizes: Array, indices: Array) -> RaggedArray:
    is_consistent = (
        all(array.ndim == 1 and array.dtype.kind == "i" for array in (sizes, indices))
        and ((sizes >= 0) & (sizes <= len(indices))).all()
        and sizes.sum() == len(indices)
    )
    require(is_consistent, f"the clusters' {axis_name}_counts do not match their {axis_name}s")
    require(((indices >= 0) & (indices < 2**31)).all(), f"the clusters' {axis_name}s must count from 0")
    return RaggedArray.from_sizes(sizes, indices)
