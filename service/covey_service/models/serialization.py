"""Converts a fitted model to and from `StoredModel`, and the parts of it that other messages share."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from covey.errors import DataLoss, InvalidArgument, Reason
from covey.transport.columns import decode_columns, encode_columns
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_set_fields, set_fields
from covey.v1 import array_pb2, model_pb2
from covey.v1.dataset_pb2 import Dataset
from covey.v1.job_pb2 import Job
from covey.v1.stored_pb2 import StoredModel
from covey_service.engines.base import FitDetails, State, get_state_array
from covey_service.models.engine_factory import create_clustering_engine, create_subspace_engine
from covey_service.models.fitted_model import (
    ClusteringModel,
    ExtraProfile,
    FittedModel,
    ModelMetadata,
    SubspaceModel,
)
from covey_service.models.provenance_serialization import (
    decode_changes,
    decode_engine_spec,
    decode_selection,
    encode_changes,
    encode_engine_spec,
    encode_selection,
)
from covey_service.models.resources import ResourceIdentity
from covey_service.preprocessing.column_statistics import ColumnStatistics
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Array, Ints
from covey_service.runtime.validation import require
from covey_service.storage import file_format

# Keys of `StoredModel.encoding`, beside those of `Encoding.to_state`.
_KEPT_ROWS_KEY, _SEARCHED_COLUMNS_KEY = "kept", "searched"
_DETAIL_FIELDS = frozenset(FitDetails.__annotations__)


def decode_identity(message: model_pb2.ModelInfo | Dataset | Job) -> ResourceIdentity:
    return ResourceIdentity(
        message.id,
        _decode_timestamp(message.create_time) if message.HasField("create_time") else None,
        _decode_timestamp(message.expire_time) if message.HasField("expire_time") else None,
    )


def _decode_timestamp(timestamp: Timestamp) -> int:
    """Unlike `ToNanoseconds`, this accepts the out-of-range value that an imported file may have."""
    return timestamp.seconds * 10**9 + timestamp.nanos


def encode_identity(target: model_pb2.ModelInfo | Dataset | Job, identity: ResourceIdentity) -> None:
    target.id = identity.id
    if identity.create_time_ns is not None:
        target.create_time.seconds, target.create_time.nanos = divmod(identity.create_time_ns, 10**9)
    if identity.expire_time_ns is not None:
        target.expire_time.seconds, target.expire_time.nanos = divmod(identity.expire_time_ns, 10**9)


def decode_metadata(info: model_pb2.ModelInfo) -> ModelMetadata:
    return ModelMetadata(info.kind, info.rows, info.clusters, decode_identity(info), info.name, info.damaged)


def encode_metadata(target: model_pb2.ModelInfo, metadata: ModelMetadata) -> None:
    encode_identity(target, metadata.identity)
    target.kind, target.rows, target.clusters = metadata.kind, metadata.row_count, metadata.cluster_count
    target.name, target.damaged = metadata.name, metadata.is_damaged


def encode_public_model(envelope: Envelope[Message], target: model_pb2.Model, model: FittedModel) -> None:
    """Write what a caller sees of `model` into `target`, which lies within `envelope`. Copies no array."""
    encode_metadata(target.info, model.metadata)
    encode_columns(target.columns, model.encoding.columns)
    set_fields(envelope, target, scale=model.scale, missing=model.encoding.missing)
    envelope.attach_array(target.labels, model.labels)
    if model.cluster_names:
        target.cluster_names.update(model.cluster_names)
    if isinstance(model, ClusteringModel):
        encode_engine_spec(envelope, target.algorithm, model.spec)
        target.features.extend(model.encoding.get_feature_names())
        for field_name, value in model.details.items():
            if isinstance(value, np.ndarray):
                envelope.attach_array(getattr(target, field_name), value)
            else:
                setattr(target, field_name, value)
        _encode_profile(envelope, target.profile, model.profile)
        if model.extra_profile:
            encode_columns(target.profile_columns, model.extra_profile.columns)
            _encode_profile(envelope, target.extra_profile, model.extra_profile.arrays)
        for name, reason in model.ignored_columns.items():
            target.ignored_columns.add(name=name, reason=reason)
        if model.selection:
            encode_selection(envelope, target.selection, model.selection)
        if model.changes:
            encode_changes(target.changes, model.changes)
            target.cluster_ids.extend(model.list_cluster_ids())


def _encode_profile(
    envelope: Envelope[Message], target: model_pb2.Profile, arrays: Mapping[str, Array]
) -> None:
    for field_name, values in arrays.items():
        envelope.attach_array(getattr(target, field_name), values)


def serialize_model(model: FittedModel) -> Envelope[StoredModel]:
    envelope = Envelope(StoredModel())
    stored = envelope.message
    encode_public_model(envelope, stored.model, model)
    envelope.attach_arrays(stored.state, model.state)
    envelope.attach_arrays(stored.encoding, model.encoding.to_state())
    envelope.attach_arrays(stored.summary, model.summary)
    if isinstance(model, ClusteringModel):
        envelope.attach_arrays(stored.moments, model.statistics.to_state())
        if model.kept_rows is not None:
            envelope.attach_array(stored.encoding[_KEPT_ROWS_KEY], model.kept_rows)
    elif isinstance(model, SubspaceModel):
        encode_engine_spec(envelope, stored.method, model.spec)
        envelope.attach_array(stored.encoding[_SEARCHED_COLUMNS_KEY], model.searched_columns)
    return envelope


def deserialize_model(envelope: Envelope[StoredModel]) -> FittedModel:
    """Return the model in `envelope`, after validating everything but the engine's state."""
    stored, public = envelope.message, envelope.message.model
    is_search = stored.HasField("method")
    engine_message = stored.method if is_search else public.algorithm
    metadata = decode_metadata(public.info)
    _validate_metadata(metadata, engine_message.WhichOneof("kind"))
    spec = decode_engine_spec(envelope, engine_message)
    scale, missing = get_enum_name(public, "scale"), get_enum_name(public, "missing")
    labels = get_state_array({"labels": envelope.get_array(public.labels)}, "labels", "i", None)
    state, encoding_state = envelope.get_arrays(stored.state), envelope.get_arrays(stored.encoding)
    columns = decode_columns(public.columns)
    cluster_names, summary = dict(public.cluster_names), envelope.get_arrays(stored.summary)
    if is_search:
        method = create_subspace_engine(spec)
        encoding = Encoding.from_state(encoding_state, columns, missing, method.accepts_categories)
        return SubspaceModel(
            metadata=metadata,
            spec=spec,
            scale=scale,
            encoding=encoding,
            state=state,
            labels=labels,
            cluster_names=cluster_names,
            summary=summary,
            engine=method,
            searched_columns=_decode_searched_columns(encoding_state, encoding.width),
        )
    engine = create_clustering_engine(spec)
    encoding = Encoding.from_state(encoding_state, columns, missing, engine.accepts_categories)
    kept_rows = None
    if _KEPT_ROWS_KEY in encoding_state:
        kept_rows = get_state_array(encoding_state, _KEPT_ROWS_KEY, "i", None, within=range(len(labels)))
    profile, extra_profile = get_set_fields(envelope, public.profile), None
    if public.profile_columns:
        extra_arrays = get_set_fields(envelope, public.extra_profile)
        extra_profile = ExtraProfile(decode_columns(public.profile_columns), extra_arrays)
    is_refit = public.HasField("changes")
    return ClusteringModel(
        metadata=metadata,
        spec=spec,
        scale=scale,
        encoding=encoding,
        state=state,
        labels=labels,
        cluster_names=cluster_names,
        summary=summary,
        engine=engine,
        details=_decode_details(envelope),
        kept_rows=kept_rows,
        statistics=ColumnStatistics.from_state(envelope.get_arrays(stored.moments), encoding.width),
        profile=profile,
        extra_profile=extra_profile,
        ignored_columns={column.name: column.reason for column in public.ignored_columns},
        selection=decode_selection(envelope, public.selection) if public.HasField("selection") else None,
        cluster_ids=_decode_cluster_ids(public, profile) if is_refit else None,
        changes=decode_changes(public.changes) if is_refit else None,
    )


def _decode_cluster_ids(public: model_pb2.Model, profile: State) -> Ints:
    cluster_ids, id_count = np.array(public.cluster_ids, np.int64), np.size(profile.get("sizes", ()))
    require(
        len(np.unique(cluster_ids)) == len(cluster_ids),
        "invalid model: two of its clusters have the same id",
        reason=Reason.INVALID_MODEL,
    )
    arrays = {"cluster_ids": cluster_ids}
    return get_state_array(arrays, "cluster_ids", "i", public.info.clusters, within=range(id_count))


def _validate_metadata(metadata: ModelMetadata, engine_kind: str | None) -> None:
    require(
        metadata.kind == engine_kind,
        f"invalid model: kind={metadata.kind[:60]!r}, but its algorithm is {engine_kind}",
        reason=Reason.INVALID_MODEL,
    )
    require(
        0 <= metadata.cluster_count < 2**31 and metadata.row_count > 0,
        f"invalid model: clusters={metadata.cluster_count}, rows={metadata.row_count}; "
        "expected 0 <= clusters < 2**31 and rows > 0",
        reason=Reason.INVALID_MODEL,
    )


def _decode_searched_columns(encoding_state: State, width: int) -> Ints:
    indices = get_state_array(encoding_state, _SEARCHED_COLUMNS_KEY, "i", None, within=range(width))
    require(
        (indices[1:] > indices[:-1]).all(),
        "invalid model: its searched columns are not in ascending order",
        reason=Reason.INVALID_MODEL,
    )
    return indices


def _decode_details(envelope: Envelope[StoredModel]) -> FitDetails:
    details = {
        field.name: envelope.get_array(value) if isinstance(value, array_pb2.Array) else value
        for field, value in envelope.message.model.ListFields()
        if field.name in _DETAIL_FIELDS
    }
    return cast(FitDetails, details)


def encode_model_file(model: FittedModel) -> bytes:
    return file_format.encode_file(serialize_model(model))


def decode_model_file(data: memoryview) -> FittedModel:
    """Return the model in a caller's file. Damage is the caller's error, not the store's."""
    try:
        envelope = file_format.decode_file(data, StoredModel)
    except DataLoss as error:
        raise InvalidArgument(f"file is not an exported model: {error}", parameter="file") from None
    return deserialize_model(envelope)
