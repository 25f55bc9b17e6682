"""Immutable resources of one type (models, data sets or job records), by namespace and id.

A resource with a TTL also has an expiry marker: an empty object under `expiry/` whose key starts with the
expiry time, so that a sorted listing finds the expired resources first.
"""

import hashlib
import heapq
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Generic, Literal, Protocol, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from covey.errors import DataLoss, NotFound, ResourceExhausted
from covey.transport.envelope import Envelope
from covey_service.runtime.validation import require
from covey_service.storage import file_format
from covey_service.storage.file_format import Header
from covey_service.storage.object_store import ObjectStore
from covey_service.storage.quota import Quota

UNREADABLE_ERRORS = (DataLoss, file_format.UnsupportedFormat)
_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 100, 1000
_INITIAL_READ_BYTES = 16 * 1024  # enough for most headers
_LIST_THREAD_COUNT = 8  # each header of a page costs a round trip to the bucket
_ID_PATTERN = re.compile(r"[mdj]-[0-9a-f]{32}")
_EXPIRY_MARKER_PATTERN = re.compile(
    rf"(\d{{12}})\.(.+)\.(model|dataset|job)\.({_ID_PATTERN.pattern})\.([0-9a-f]{{8}})"
)


def resolve_page_size(requested_size: int) -> int:
    """Return `requested_size` capped at the limit, or the default if it is 0."""
    return min(requested_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)


class ResourceInfo(Protocol):
    """The fields that the messages `ModelInfo`, `Dataset` and `Job` have in common."""

    id: str
    damaged: bool

    @property
    def expire_time(self) -> Timestamp: ...

    def HasField(self, field_name: Literal["expire_time"], /) -> bool: ...


class PageRequest(Protocol):
    """The paging fields of a List request."""

    @property
    def page_size(self) -> int: ...

    @property
    def page_token(self) -> str: ...


Info = TypeVar("Info", bound=ResourceInfo)
Result = TypeVar("Result")


def map_concurrently(read: Callable[[str], Result], identifiers: Iterable[str]) -> list[Result]:
    """Return `read` of each id, in order. The first error cancels the reads that have not started."""
    with ThreadPoolExecutor(_LIST_THREAD_COUNT) as pool:
        return list(pool.map(read, identifiers))


def is_expired(info: ResourceInfo) -> bool:
    return info.HasField("expire_time") and info.expire_time.ToNanoseconds() <= time.time_ns()


@contextmanager
def annotate_data_loss(resource_type: str, identifier: str) -> Iterator[None]:
    """Add the resource's type and id to the message of a `DataLoss` raised in the block."""
    try:
        yield
    except DataLoss as error:
        raise DataLoss(f"{resource_type} {identifier} is damaged: {error}") from None


def _get_prefix(namespace: str, resource_type: str) -> str:
    return f"spaces/{namespace}/{resource_type}s"


@dataclass(frozen=True)
class Repository(Generic[Header, Info]):
    """Files whose header is a `Header` message, with metadata in its `Info` submessage."""

    objects: ObjectStore
    quota: Quota
    resource_type: str  # "model", "dataset" or "job"; it determines the stored directory and the id prefix
    header_type: type[Header]
    get_info: Callable[[Header], Info]  # returns the submessage of a header

    def create_id(self, namespace: str, retry_key: bytes = b"") -> str:
        """Return an id derived from the idempotency key `retry_key`, or a random id if that is empty."""
        if retry_key:
            digits = hashlib.sha256(f"{namespace}/".encode() + retry_key).hexdigest()[:32]
        else:
            digits = secrets.token_hex(16)
        return f"{self.resource_type[0]}-{digits}"

    def is_id(self, text: str) -> bool:
        """Return whether `text` has the syntax of an id of this resource type."""
        return text[:1] == self.resource_type[0] and _ID_PATTERN.fullmatch(text) is not None

    def create_not_found_error(self, reference: str) -> NotFound:
        return NotFound(f"there is no {self.resource_type} {reference[:120]!r}")

    def add_resource(self, namespace: str, envelope: Envelope[Header]) -> bool:
        """Store `envelope` within the quota. Return False if an earlier attempt stored the same id."""
        info, data = self.get_info(envelope.message), file_format.encode_file(envelope)
        try:
            with self.quota.reserve_space(namespace, len(data)):
                return self.write_resource(namespace, info, data)
        except ResourceExhausted:
            if self.has_resource(namespace, info.id):  # the earlier attempt filled the quota or the disk
                return False
            raise

    def write_resource(self, namespace: str, info: Info, data: bytes) -> bool:
        """Like `add_resource`, for an encoded file whose space the caller has reserved."""
        key, marker_key = self._get_key(namespace, info.id), self._get_marker_key(namespace, info, data)
        if marker_key:
            self.objects.create_object(marker_key, b"")
        if not self.objects.create_object(key, data):
            if self.has_resource(namespace, info.id):
                return False
            self.delete_resource(namespace, info.id)  # it has expired, so this request is not a retry
            if not self.objects.create_object(key, data):
                return False
        if is_expired(info):  # `iter_expired` may have consumed the marker before the file existed
            self.objects.create_object(marker_key, b"")
        return True

    def has_resource(self, namespace: str, identifier: str) -> bool:
        """Return whether the resource exists and has not expired. An unreadable one exists."""
        try:
            with suppress(*UNREADABLE_ERRORS):
                self.read_info(namespace, identifier)
        except NotFound:
            return False
        return True

    def get_size(self, namespace: str, identifier: str) -> int:
        """Return the file's size in bytes, even if it has expired, or raise `NotFound`."""
        size = self.objects.get_size(self._get_key(namespace, identifier))
        if size is None:
            raise self.create_not_found_error(identifier)
        return size

    def read_resource(self, namespace: str, identifier: str) -> Envelope[Header]:
        """Return the header and the arrays, or raise `NotFound` if the resource is absent or has expired."""
        data = self.objects.read_object(self._get_key(namespace, identifier))
        with annotate_data_loss(self.resource_type, identifier):
            envelope = None if data is None else file_format.decode_file(data, self.header_type)
            if envelope is None or is_expired(self._get_verified_info(envelope.message, identifier)):
                raise self.create_not_found_error(identifier)
        return envelope

    def read_info(self, namespace: str, identifier: str, include_expired: bool = False) -> Info:
        """Return the metadata, reading only the header. An expired resource needs `include_expired`."""
        info, _ = self._read_header(namespace, identifier)
        if is_expired(info) and not include_expired:
            raise self.create_not_found_error(identifier)
        return info

    def read_info_and_version(self, namespace: str, identifier: str) -> tuple[Info, int]:
        """Return the metadata, even if it has expired, and the file's format version."""
        info, data = self._read_header(namespace, identifier)
        return info, file_format.get_version(data)

    def iter_ids(self, namespace: str, after: str = "") -> Iterator[str]:
        """Yield the ids that sort after `after`, in order, including those of expired resources."""
        return filter(self.is_id, self.objects.iter_keys(_get_prefix(namespace, self.resource_type), after))

    def list_page(
        self, namespace: str, request: PageRequest, read: Callable[[str], Info], also: list[str] | None = None
    ) -> tuple[list[Info], str]:
        """Return the metadata of one page of resources in id order, and the next page token.

        `read` returns the metadata of an id. `also` holds ids to list that are not in the object store.
        """
        token = request.page_token
        require(
            request.page_size >= 0,
            f"page_size must not be negative, but is {request.page_size}",
            parameter="page_size",
        )
        require(
            not token or self.is_id(token),
            "page_token must be the next_page_token of an earlier response",
            parameter="page_token",
        )
        page_size = resolve_page_size(request.page_size)
        extra_ids = sorted(identifier for identifier in also or () if identifier > token)
        merged_ids = heapq.merge(self.iter_ids(namespace, token), extra_ids)
        # One id beyond the page shows whether another page follows.
        identifiers = [identifier for identifier, _ in islice(groupby(merged_ids), page_size + 1)]
        infos = self.read_infos(identifiers[:page_size], read)
        return infos, identifiers[page_size - 1] if len(identifiers) > page_size else ""

    def read_infos(self, identifiers: Iterable[str], read: Callable[[str], Info]) -> list[Info]:
        """Return `read` of each id that exists, in order. An unreadable resource has `damaged` set."""

        def read_entry(identifier: str) -> Info | None:
            try:
                return read(identifier)
            except UNREADABLE_ERRORS:
                placeholder = self.get_info(self.header_type())
                placeholder.id, placeholder.damaged = identifier, True
                return placeholder
            except NotFound:
                return None

        return [info for info in map_concurrently(read_entry, identifiers) if info is not None]

    def delete_resource(self, namespace: str, identifier: str) -> None:
        """Delete the file and its expiry marker, if they exist."""
        marker_key = ""
        with suppress(NotFound, *UNREADABLE_ERRORS):
            marker_key = self._get_marker_key(namespace, *self._read_header(namespace, identifier))
        self.objects.delete_object(self._get_key(namespace, identifier))
        if marker_key:
            self.objects.delete_object(marker_key)

    def _get_key(self, namespace: str, identifier: str) -> str:
        if not self.is_id(identifier):  # prevents path traversal
            raise self.create_not_found_error(identifier)
        return f"{_get_prefix(namespace, self.resource_type)}/{identifier}"

    def _get_marker_key(self, namespace: str, info: Info, data: memoryview | bytes) -> str:
        """Return the expiry marker's key for the file that starts with `data`, or "" if it has no TTL."""
        if not info.HasField("expire_time"):
            return ""
        expiry_second, fingerprint = info.expire_time.seconds + 1, file_format.get_fingerprint(data)
        return f"expiry/{expiry_second:012}.{namespace}.{self.resource_type}.{info.id}.{fingerprint}"

    def _get_verified_info(self, header: Header, expected_id: str) -> Info:
        info = self.get_info(header)
        if info.id != expected_id:
            raise DataLoss("its header has a different id")
        return info

    def _read_header(self, namespace: str, identifier: str) -> tuple[Info, memoryview]:
        """Return the metadata, even if it has expired, and the file's bytes up to at least its arrays."""
        key = self._get_key(namespace, identifier)
        data = self.objects.read_object(key, _INITIAL_READ_BYTES)
        with annotate_data_loss(self.resource_type, identifier):
            if data is not None and len(data) < (array_offset := file_format.get_array_offset(data)):
                data = self.objects.read_object(key, array_offset)
            if data is None:
                raise self.create_not_found_error(identifier)
            return self._get_verified_info(
                file_format.decode_header(data, self.header_type), identifier
            ), data


def iter_expired(objects: ObjectStore, selected_type: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield (namespace, resource type, id) for each expired resource, or only those of `selected_type`.

    Each expiry marker is deleted when the iteration resumes, that is, once the caller has handled it.
    """
    for match in filter(None, map(_EXPIRY_MARKER_PATTERN.fullmatch, objects.iter_keys("expiry"))):
        expiry_second, namespace, resource_type, identifier, fingerprint = match.groups()
        if int(expiry_second) > time.time():
            return
        if selected_type in ("", resource_type):
            # The marker of a failed attempt must not expire the file of a retry, which expires later.
            key = f"{_get_prefix(namespace, resource_type)}/{identifier}"
            data = objects.read_object(key, file_format.PREFIX_BYTES)
            if (
                data is None
                or len(data) < file_format.PREFIX_BYTES
                or file_format.get_fingerprint(data) == fingerprint
            ):
                yield namespace, resource_type, identifier
            objects.delete_object(f"expiry/{match[0]}")
