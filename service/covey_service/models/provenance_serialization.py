"""Converts engine specs and a model's provenance to and from their messages."""

import numpy as np
from google.protobuf.message import Message

from covey.errors import InvalidArgument
from covey.transport.columns import decode_columns, encode_columns
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_optional_field, get_set_fields, set_fields
from covey.v1 import lineage_pb2, selection_pb2
from covey.v1.algorithm_pb2 import Algorithm
from covey.v1.search_pb2 import SubspaceMethod
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.provenance import AUTO_CLUSTER, Alternative, ClusterChanges, SelectionRecord

_DEFAULT_SUBSPACE_METHOD = "auto"


def decode_engine_spec(envelope: Envelope[Message], message: Algorithm | SubspaceMethod) -> EngineSpec:
    """Return the spec of `message`, which lies within `envelope`."""
    kind: str | None = message.WhichOneof("kind")
    if kind is None:
        if isinstance(message, Algorithm):
            kinds = ", ".join(message.DESCRIPTOR.fields_by_name)
            raise InvalidArgument(f"algorithm must name one of {kinds}", parameter="algorithm")
        kind = _DEFAULT_SUBSPACE_METHOD
    parameters = get_set_fields(envelope, getattr(message, kind))
    center_columns = decode_columns(parameters.pop("center_columns", ()))
    for name, value in parameters.items():
        if isinstance(value, np.ndarray):  # in local mode the caller's mutable array
            parameters[name] = value.copy()
    return EngineSpec(kind, parameters, center_columns)


def encode_engine_spec(
    envelope: Envelope[Message], target: Algorithm | SubspaceMethod, spec: EngineSpec
) -> None:
    parameters = getattr(target, spec.kind)
    parameters.SetInParent()
    set_fields(envelope, parameters, **spec.parameters)
    if spec.center_columns:
        encode_columns(parameters.center_columns, spec.center_columns)


def decode_alternative(envelope: Envelope[Message], message: selection_pb2.Alternative) -> Alternative:
    return Alternative(
        decode_engine_spec(envelope, message.algorithm),
        get_enum_name(message, "scale"),
        get_enum_name(message, "missing"),
        EngineSpec(AUTO_CLUSTER, get_set_fields(envelope, message.options)),
        message.score,
        message.clusters,
    )


def decode_selection(envelope: Envelope[Message], message: selection_pb2.Selection) -> SelectionRecord:
    return SelectionRecord(
        EngineSpec(AUTO_CLUSTER, get_set_fields(envelope, message.options)),
        get_optional_field(message, "has_structure"),
        get_optional_field(message, "stability"),
        tuple(message.cluster_stability),
        tuple(decode_alternative(envelope, alternative) for alternative in message.alternatives),
        tuple(message.reasons),
        get_optional_field(message, "sample_size"),
    )


def encode_selection(
    envelope: Envelope[Message], target: selection_pb2.Selection, selection: SelectionRecord
) -> None:
    target.SetInParent()
    set_fields(envelope, target.options, **selection.options.parameters)
    set_fields(
        envelope,
        target,
        has_structure=selection.has_structure,
        stability=selection.stability,
        cluster_stability=selection.cluster_stability,
        reasons=selection.reasons,
        sample_size=selection.sample_size,
    )
    for alternative in selection.alternatives:
        message = target.alternatives.add(score=alternative.score, clusters=alternative.cluster_count)
        encode_engine_spec(envelope, message.algorithm, alternative.spec)
        set_fields(envelope, message, scale=alternative.scale, missing=alternative.missing)
        set_fields(envelope, message.options, **alternative.options.parameters)


def decode_changes(message: lineage_pb2.Changes) -> ClusterChanges:
    return ClusterChanges(
        message.base_model_id,
        tuple(message.new_clusters),
        tuple(message.gone_clusters),
        {group.cluster: tuple(group.parts) for group in message.splits},
        {group.cluster: tuple(group.parts) for group in message.merges},
        message.moved_rows,
    )


def encode_changes(target: lineage_pb2.Changes, changes: ClusterChanges) -> None:
    target.SetInParent()
    target.base_model_id, target.moved_rows = changes.base_model_id, changes.moved_row_count
    target.new_clusters.extend(changes.new_clusters)
    target.gone_clusters.extend(changes.gone_clusters)
    for messages, groups in ((target.splits, changes.splits), (target.merges, changes.merges)):
        for cluster, parts in groups.items():
            messages.add(cluster=cluster, parts=parts)
