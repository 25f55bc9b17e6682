"""The metadata of stored models, data sets and jobs, and the progress of a call."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from covey.transport.fields import get_enum_name
from covey.v1 import dataset_pb2, job_pb2, model_pb2, progress_pb2


def _get_timestamps(
    message: model_pb2.ModelInfo | dataset_pb2.Dataset | job_pb2.Job,
) -> tuple[datetime | None, datetime | None]:
    """Return the creation time and the expiry time."""
    return (
        message.create_time.ToDatetime(UTC) if message.HasField("create_time") else None,
        message.expire_time.ToDatetime(UTC) if message.HasField("expire_time") else None,
    )


@dataclass(frozen=True)
class Progress:
    """A snapshot of running work. In a search, `done` and `pending` count subspaces of `level` columns."""

    stage: str
    level: int
    done: int
    pending: int
    clusters: int

    @classmethod
    def from_message(cls, message: progress_pb2.Progress) -> Self:
        return cls(message.stage, message.level, message.done, message.pending, message.clusters)


ProgressCallback = Callable[[Progress], object] | None


@dataclass(frozen=True)
class ModelInfo:
    """The metadata of a stored model. `damaged` means that its file cannot be read."""

    id: str
    name: str
    kind: str
    rows: int
    clusters: int
    damaged: bool
    created: datetime | None
    expires: datetime | None

    @classmethod
    def from_message(cls, info: model_pb2.ModelInfo) -> Self:
        return cls(
            info.id, info.name, info.kind, info.rows, info.clusters, info.damaged, *_get_timestamps(info)
        )


@dataclass(frozen=True)
class Dataset:
    """An uploaded table. Pass it as `data`; `Dataset(id)` is enough to refer to one."""

    id: str
    rows: int = 0
    columns: int = 0
    damaged: bool = False
    created: datetime | None = None
    expires: datetime | None = None

    @classmethod
    def from_message(cls, dataset: dataset_pb2.Dataset) -> Self:
        return cls(dataset.id, dataset.rows, dataset.columns, dataset.damaged, *_get_timestamps(dataset))


@dataclass(frozen=True)
class Job:
    """A snapshot of a job."""

    id: str
    kind: str
    state: str  # "queued", "running", "succeeded", "failed" or "cancelled"
    progress: Progress
    attempts: int
    error: str
    damaged: bool
    created: datetime | None
    expires: datetime | None

    @classmethod
    def from_message(cls, job: job_pb2.Job) -> Self:
        state, progress = get_enum_name(job, "state") or "", Progress.from_message(job.progress)
        return cls(
            job.id,
            job.kind,
            state,
            progress,
            job.attempts,
            job.error_message,
            job.damaged,
            *_get_timestamps(job),
        )
