"""The operations that each kind of store provides to `ObjectStore`."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol


class ObjectMetadata(NamedTuple):
    key: str
    size: int  # bytes
    modified_time: float  # seconds since the epoch


class BucketNotFoundError(OSError):
    """The bucket does not exist."""


class RequestRejectedError(OSError):
    """The server rejected a request as invalid or unsupported, so a retry would fail too."""


class Backend(Protocol):
    """Objects by slash-separated key.

    An absent key raises `FileNotFoundError`, and any other failure of the store another `OSError`.
    """

    def create_object(self, key: str, data: bytes) -> bool:
        """Write `data` atomically and durably. Return False, and write nothing, if `key` exists."""

    def replace_object(self, key: str, data: bytes) -> None:
        """Create or overwrite `key` atomically."""

    def read_object(self, key: str, length: int | None) -> memoryview:
        """Return the object's content, or at most its first `length` bytes."""

    def get_size(self, key: str) -> int: ...

    def delete_object(self, key: str) -> None: ...

    def iter_key_pages(self, prefix: str, after: str) -> Iterator[tuple[list[str], bool]]:
        """Yield (sorted keys relative to `prefix`, whether this is the last page) for keys after `after`."""

    def list_entries(self, prefix: str) -> list[ObjectMetadata]:
        """Return the objects at any depth under `prefix`, in any order, with keys relative to `prefix`."""
