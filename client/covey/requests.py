"""Builders of the requests that carry a table, an algorithm or clusters."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from covey.algorithms import Algorithm, Auto, AutoCluster, Parameters, SubspaceMethod
from covey.errors import InvalidArgument
from covey.results.protocols import Data
from covey.results.provenance import Alternative
from covey.results.search import SearchResult, SubspaceCluster
from covey.results.stored import Dataset
from covey.tables.automatic import select_features
from covey.tables.conversion import convert_table
from covey.tables.labels import convert_labels
from covey.tables.table import Column, Parquet
from covey.transport.columns import encode_columns
from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.v1.dataset_pb2 import UploadDatasetRequest
from covey.v1.evaluate_pb2 import EvaluateRequest
from covey.v1.fit_pb2 import FitRequest
from covey.v1.predict_pb2 import PredictRequest
from covey.v1.search_pb2 import ClusterBatch, SearchSubspacesRequest
from covey.v1.sweep_pb2 import SweepRequest

TableRequest = TypeVar(
    "TableRequest",
    bound=FitRequest
    | PredictRequest
    | EvaluateRequest
    | SearchSubspacesRequest
    | SweepRequest
    | UploadDatasetRequest,
)
# A search's result, its clusters, or a (columns, rows) pair of indices for each cluster.
SubspaceClustering = SearchResult | Iterable[SubspaceCluster | Sequence[Iterable[int]]]


def build_table_request(message: TableRequest, data: Data, **fields: object) -> Envelope[TableRequest]:
    """Set `message.table` from `data`, and the message's other `fields` that are not None."""
    request = Envelope(message)
    if isinstance(data, Dataset):
        message.table.dataset_id = data.id
    elif isinstance(data, Parquet):
        message.table.parquet_path = data.path
        for name in data.columns:
            message.table.columns.add(name=name)
    else:
        table = convert_table(data)
        request.attach_array(message.table.packed, table.values)
        if table.columns:
            encode_columns(message.table.columns, table.columns)
    set_fields(request, message, **fields)
    return request


def _set_parameters(
    request: Envelope[Message], target: Message, parameters: object, expected_type: type[Parameters]
) -> None:
    """Set the member of the oneof `target` that corresponds to `parameters`."""
    if not isinstance(parameters, expected_type):
        example = "covey.KMeans(k=3)" if expected_type is Algorithm else "covey.Auto()"
        raise InvalidArgument(
            f"expected a covey.{expected_type.__name__}, such as {example}, not {parameters!r:.60}"
        )
    message = getattr(target, parameters.kind)
    message.SetInParent()
    fields = parameters.fields()
    if center_columns := fields.pop("center_columns", None):
        encode_columns(message.center_columns, cast(Sequence[Column], center_columns))
    set_fields(request, message, **fields)


def _convert_truth(truth: ArrayLike | None) -> ArrayLike | None:
    return None if truth is None else convert_labels(truth, "truth")[0]


def convert_weights(sample_weight: ArrayLike | None) -> ArrayLike | None:
    """Return the weights as float64. A masked or null weight becomes NaN, which the service rejects."""
    if sample_weight is None:
        return None
    try:
        return np.ma.filled(np.ma.asarray(sample_weight, np.float64), np.nan)
    except (TypeError, ValueError):
        raise InvalidArgument("sample_weight must be one number a row", parameter="sample_weight") from None


def build_fit_request(
    data: Data,
    algorithm: Algorithm | Alternative | None,
    profile_columns: Sequence[str] | None,
    **fields: object,
) -> Envelope[FitRequest]:
    message, algorithm = FitRequest(), AutoCluster() if algorithm is None else algorithm
    if profile_columns is not None:
        set_fields(Envelope(message), message, profile_columns=profile_columns)
    if isinstance(algorithm, AutoCluster | Alternative) and not isinstance(data, Dataset | Parquet):
        selection = select_features(data, message.profile_columns)
        data = selection.table
        for name, reason in selection.exclusion_reasons.items():
            message.ignored_columns.add(name=name, reason=reason)
    request = build_table_request(message, data, **fields)
    if isinstance(algorithm, Alternative):
        _set_parameters(request, message.alternative.algorithm, algorithm.algorithm, Algorithm)
        set_fields(request, message.alternative, scale=algorithm.scale, missing=algorithm.missing)
        set_fields(request, message.alternative.options, **algorithm.options.fields())
    else:
        _set_parameters(request, message.algorithm, algorithm, Algorithm)
    return request


def build_search_request(
    data: Data, method: SubspaceMethod | None, truth: ArrayLike | None, **fields: object
) -> Envelope[SearchSubspacesRequest]:
    message = SearchSubspacesRequest(packed=True)
    request = build_table_request(message, data, truth=_convert_truth(truth), **fields)
    _set_parameters(request, message.method, Auto() if method is None else method, SubspaceMethod)
    return request


def build_sweep_request(
    data: Data, configurations: Iterable[Algorithm], truth: ArrayLike | None, **fields: object
) -> Envelope[SweepRequest]:
    request = build_table_request(SweepRequest(), data, truth=_convert_truth(truth), **fields)
    for configuration in configurations:
        _set_parameters(request, request.message.configurations.add(), configuration, Algorithm)
    return request


def list_configurations(algorithm: Algorithm, ks: Iterable[int]) -> list[Algorithm]:
    """Return a copy of `algorithm` for each distinct value of `ks`, in ascending order."""
    if not isinstance(algorithm, Algorithm) or "k" not in algorithm.fields():
        message = f"select_k needs an algorithm that has a k, not {algorithm!r:.60}"
        raise InvalidArgument(message, parameter="algorithm")
    return [dataclasses.replace(algorithm, k=k) for k in sorted(set(ks))]  # type: ignore[call-arg]


def attach_clusters(request: Envelope[Message], target: ClusterBatch, clustering: SubspaceClustering) -> None:
    """Write the column and row indices of each cluster of `clustering` into `target`."""
    pairs = [
        (cluster.columns, cluster.rows) if isinstance(cluster, SubspaceCluster) else cluster
        for cluster in (clustering.clusters if isinstance(clustering, SearchResult) else clustering)
    ]
    packed = target.packed
    axes = (("columns", packed.column_counts, packed.columns), ("rows", packed.row_counts, packed.rows))
    for axis, (name, counts_field, indices_field) in enumerate(axes):
        index_lists = [convert_labels(list(pair[axis]), f"a cluster's {name}")[0] for pair in pairs]
        request.attach_array(counts_field, np.array([len(indices) for indices in index_lists], np.int64))
        request.attach_array(indices_field, np.concatenate([np.empty(0, np.int64), *index_lists]))
