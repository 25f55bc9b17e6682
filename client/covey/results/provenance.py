"""Where a model came from: the configurations that AutoCluster compared, and a refit's changes."""

from dataclasses import dataclass, field, fields
from typing import Self

from google.protobuf.message import Message

from covey.algorithms import ALGORITHM_TYPES, Algorithm, AutoCluster
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_set_fields
from covey.v1 import algorithm_pb2, lineage_pb2, selection_pb2

_TYPES_BY_KIND = {algorithm_type.kind: algorithm_type for algorithm_type in ALGORITHM_TYPES}


def decode_algorithm(envelope: Envelope[Message], message: algorithm_pb2.Algorithm) -> Algorithm | None:
    """Return the dataclass of `message`, or None if it names no algorithm that this SDK knows."""
    if (kind := message.WhichOneof("kind")) is None:
        return None
    values = get_set_fields(envelope, getattr(message, kind))
    if "centers" in values:
        values |= {"init": values["centers"], "k": len(values["centers"])}
    names = {parameter.name for parameter in fields(_TYPES_BY_KIND[kind])}
    return _TYPES_BY_KIND[kind](**{name: value for name, value in values.items() if name in names})


@dataclass(frozen=True)
class Alternative:
    """A configuration that AutoCluster found. Pass it to `fit` as the algorithm."""

    algorithm: Algorithm
    scale: str | None
    missing: str | None
    score: float  # what AutoCluster ranked it by; higher is better
    clusters: int
    options: AutoCluster = field(repr=False)  # of the search that found it

    @classmethod
    def from_message(cls, envelope: Envelope[Message], message: selection_pb2.Alternative) -> Self | None:
        """Return None for an algorithm that only a later SDK knows."""
        if (algorithm := decode_algorithm(envelope, message.algorithm)) is None:
            return None
        scale, missing = get_enum_name(message, "scale"), get_enum_name(message, "missing")
        options = AutoCluster(**get_set_fields(envelope, message.options))
        return cls(algorithm, scale, missing, message.score, message.clusters, options)


@dataclass(frozen=True)
class Changes:
    """How the clusters of a refit relate to those of its base model, by cluster id."""

    base_model_id: str
    new: tuple[int, ...]  # not counting the parts of a split
    gone: tuple[int, ...]  # not counting the parts of a merge
    split: dict[int, tuple[int, ...]]  # a cluster of the base model, and the clusters that it became
    merged: dict[int, tuple[int, ...]]  # a cluster, and the base model's clusters that it combines
    moved_rows: int  # the rows whose id differs from the one that the base model predicts

    @classmethod
    def from_message(cls, message: lineage_pb2.Changes) -> Self:
        return cls(
            message.base_model_id,
            tuple(message.new_clusters),
            tuple(message.gone_clusters),
            {group.cluster: tuple(group.parts) for group in message.splits},
            {group.cluster: tuple(group.parts) for group in message.merges},
            message.moved_rows,
        )

    def __str__(self) -> str:
        def join_ids(ids: tuple[int, ...]) -> str:
            return ", ".join(map(str, ids))

        events = [
            f"{label}: {join_ids(ids)}" for label, ids in (("new", self.new), ("gone", self.gone)) if ids
        ]
        events += [f"{cluster} split into {join_ids(parts)}" for cluster, parts in self.split.items()]
        events += [f"{join_ids(parts)} merged into {cluster}" for cluster, parts in self.merged.items()]
        return "; ".join([*(events or ["every cluster continues"]), f"{self.moved_rows:,} rows moved"])
