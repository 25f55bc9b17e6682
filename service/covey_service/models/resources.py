"""What every stored resource (model, data set or job) has in common: its id, its lifetime and paging."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from covey_service.runtime.validation import require
from covey_service.storage.file_format import Header
from covey_service.storage.repository import Info, Repository

Item = TypeVar("Item")

_MAX_TTL_NS = 100 * 365 * 86_400 * 10**9


@dataclass(frozen=True)
class PersistenceOptions:
    """How a request wants its resource stored."""

    name: str  # a model's alias, or empty
    ttl_ns: int | None
    # Returns the same bytes for every retry of the request, or no bytes if it has no request id. It reads
    # the request's arrays, so it is called only after validation.
    compute_retry_key: Callable[[], bytes]

    def __post_init__(self) -> None:
        is_valid = self.ttl_ns is None or 0 < self.ttl_ns <= _MAX_TTL_NS
        require(is_valid, "ttl must be more than 0 and at most 100 years", parameter="ttl")


@dataclass(frozen=True)
class ResourceIdentity:
    """A resource's id and times, in nanoseconds since the epoch. An unstored resource has the defaults."""

    id: str = ""
    create_time_ns: int | None = None
    expire_time_ns: int | None = None

    def is_expired(self) -> bool:
        return self.expire_time_ns is not None and self.expire_time_ns <= time.time_ns()


def create_identity(
    repository: Repository[Header, Info],
    namespace: str,
    options: PersistenceOptions,
    min_create_time_ns: int = 0,
) -> ResourceIdentity:
    """Return the identity of a new resource. Every retry of a request gets the same id."""
    now_ns = time.time_ns()
    return ResourceIdentity(
        repository.create_id(namespace, options.compute_retry_key()),
        max(now_ns, min_create_time_ns),
        None if options.ttl_ns is None else now_ns + options.ttl_ns,
    )


@dataclass(frozen=True)
class PageQuery:
    page_size: int  # 0 for the default
    page_token: str  # empty for the first page


@dataclass(frozen=True)
class ResourcePage(Generic[Item]):
    items: Sequence[Item]
    next_page_token: str  # empty on the last page
