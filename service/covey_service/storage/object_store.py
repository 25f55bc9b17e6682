"""Objects by key in a directory, an S3 bucket or memory. Every write is atomic."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlparse

import platformdirs

from covey.errors import CoveyError, FailedPrecondition, InvalidArgument, ResourceExhausted, Unavailable
from covey_service.storage.backend import Backend, BucketNotFoundError, ObjectMetadata, RequestRejectedError
from covey_service.storage.concurrency_limit import ConcurrencyLimit
from covey_service.storage.directory_backend import DirectoryBackend

IN_MEMORY = None  # a location that --store cannot express
ABANDONED_SECONDS = 3600  # an incomplete write of this age is assumed to have crashed
# The store is unreachable, full, read-only or misconfigured.
STORE_ERRORS = (Unavailable, ResourceExhausted, FailedPrecondition)
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_Operation = Literal["read", "write", "list", "delete"]


def get_default_location() -> str:
    """Return `COVEY_STORE`, or else a directory under the user's data directory."""
    return os.environ.get("COVEY_STORE") or str(platformdirs.user_data_path("covey") / "store")


class ObjectStore:
    """The store at `location`: a path, a file:// or s3:// URL, or `IN_MEMORY`.

    `max_concurrency` bounds the threads that the store can block. Such a store does not survive `fork`.
    """

    def __init__(self, location: str | None, max_concurrency: int | None = None) -> None:
        self._admit_operation = (
            nullcontext if max_concurrency is None else ConcurrencyLimit(max_concurrency).admit_operation
        )
        self._location = location
        self._directory = None if location is None else _parse_directory(location)
        self.is_in_memory = location is IN_MEMORY
        # Called with each operation's name, its duration in seconds and whether it succeeded.
        self.on_operation: Callable[[str, float, bool], None] = lambda *_: None

    @cached_property
    def _backend(self) -> Backend:
        if self._directory:
            return DirectoryBackend(self._directory)
        from covey_service.storage.bucket_backend import BucketBackend  # most local calls need no obstore

        return BucketBackend(self._location)

    @contextmanager
    def _track_operation(self, operation: _Operation) -> Iterator[None]:
        """Report the block's duration to `on_operation`, and translate its errors."""
        start_time, succeeded = time.perf_counter(), False
        try:
            with self._admit_operation():
                yield
            succeeded = True
        except OSError as error:
            raise self._translate_error(error, operation) from error
        finally:
            self.on_operation(operation, time.perf_counter() - start_time, succeeded)

    def _translate_error(self, error: OSError, operation: _Operation) -> CoveyError:
        """Return the error for the caller. Unlike `error`, it does not disclose the store's address."""
        if error.errno in _DISK_FULL_ERRNOS:
            return ResourceExhausted(
                "the store's disk is full: delete models, or give --store more capacity", parameter="store"
            )
        if isinstance(error, BucketNotFoundError):
            return FailedPrecondition("the bucket that --store names does not exist", parameter="store")
        if operation in ("write", "delete") and (self._directory or isinstance(error, PermissionError)):
            return _create_read_only_error()
        if isinstance(error, PermissionError):
            return FailedPrecondition(
                f"the store (--store) denied a {operation}: check the server's credentials and permissions",
                parameter="store",
            )
        if isinstance(error, RequestRejectedError):
            return FailedPrecondition(
                f"the store (--store) rejected a {operation}: check its endpoint and region, and that it "
                "supports conditional writes; the server's log has the cause",
                parameter="store",
            )
        return Unavailable(f"a {operation} failed in the store (--store); the server's log has the cause")

    def check_access(self) -> None:
        """Raise `FailedPrecondition` if the bucket is missing or denies access, or else `Unavailable`."""
        if not self._directory:
            next(self.iter_keys("pending"), None)

    def ensure_writable(self) -> None:
        """Create the store's directory with mode 0700, or raise if it is not writable."""
        if self._directory and not os.access(f"{self._directory}/.", os.W_OK):
            with self._track_operation("write"):
                self._directory.mkdir(0o700, parents=True, exist_ok=True)
            if not os.access(self._directory, os.W_OK):
                raise _create_read_only_error()

    def create_object(self, key: str, data: bytes) -> bool:
        """Write `data` durably unless `key` exists. Of concurrent writers, exactly one gets True."""
        self.ensure_writable()
        with self._track_operation("write"):
            return self._backend.create_object(key, data)

    def replace_object(self, key: str, data: bytes) -> None:
        """Create or overwrite `key`, without fsync."""
        with self._track_operation("write"):
            self._backend.replace_object(key, data)

    def read_object(self, key: str, length: int | None = None) -> memoryview | None:
        """Return the object's content or its first `length` bytes, or None if `key` does not exist."""
        with self._track_operation("read"), suppress(FileNotFoundError):
            return self._backend.read_object(key, length)
        return None

    def get_size(self, key: str) -> int | None:
        """Return the object's size in bytes, or None if `key` does not exist."""
        with self._track_operation("read"), suppress(FileNotFoundError):
            return self._backend.get_size(key)
        return None

    def iter_keys(self, prefix: str, after: str = "") -> Iterator[str]:
        """Lazily yield the keys under `prefix` that sort after `after`, in order and relative to `prefix`.

        A short listing is a consistent snapshot.
        """
        pages, is_last_page = self._backend.iter_key_pages(prefix, after), False
        while not is_last_page:
            with self._track_operation("list"):
                keys, is_last_page = next(pages)
            yield from keys

    def list_entries(self, prefix: str) -> list[ObjectMetadata]:
        """Return the objects at any depth under `prefix`, sorted, with keys relative to `prefix`."""
        with self._track_operation("list"):
            return sorted(self._backend.list_entries(prefix))

    def delete_object(self, key: str) -> None:
        """Delete `key` if it exists."""
        with self._track_operation("delete"), suppress(FileNotFoundError):
            self._backend.delete_object(key)

    def delete_temporary_files(self) -> None:
        """Delete the temporary files of writers that were killed. Listings do not show them."""
        if isinstance(self._backend, DirectoryBackend):
            for prefix in ("spaces", "pending", "expiry"):
                self._backend.delete_temporary_files(prefix, ABANDONED_SECONDS)


def _create_read_only_error() -> FailedPrecondition:
    return FailedPrecondition(
        "the store is not writable: set --store to a writable directory or bucket, and check the credentials",
        parameter="store",
    )


def _parse_directory(location: str) -> Path | None:
    """Return the absolute path that `location` names, or None if it is an s3:// URL."""
    url = urlparse(location if "://" in location else "")
    if url.scheme == "s3" and url.netloc:
        return None
    if not location or url.scheme not in ("", "file"):
        raise InvalidArgument(
            "--store must be a directory, or a URL such as s3://bucket/prefix", parameter="store"
        )
    return Path(unquote(url.path) if url.scheme else location).expanduser().absolute()
