"""A store in an S3 bucket or in memory, through obstore."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from obstore.exceptions import BaseError
from obstore.store import MemoryStore, S3Store
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from covey.errors import FailedPrecondition
from covey_service.storage.backend import ObjectMetadata
from covey_service.storage.s3_errors import WriteConflictError, convert_obstore_error

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ClientConfig, RetryConfig

    from covey_service.storage.multipart import MultipartUploader

_LIST_CHUNK_KEYS = 1000  # the page size of an S3 listing
_LARGE_WRITE_BYTES, _MULTIPART_BYTES = 4 << 20, 64 << 20
_MAX_CONFLICT_ATTEMPTS = 5
# Object metadata that identifies a write. Content cannot: two replicas' leases can be identical.
_WRITE_ID_ATTRIBUTE = "covey-write-id"
_INVALID_RANGE_MESSAGES = ("InvalidRange", "StartTooLarge")  # obstore reports this cause only as text
# The process that first used obstore. Its network threads start once, and a forked child has none.
_OWNER_PROCESS_ID = os.getpid()

_RequestType = Literal["default", "large_write", "verification"]
_CLIENT_OPTIONS: "dict[_RequestType, ClientConfig]" = {
    "default": {"read_timeout": "10s"},
    "large_write": {},  # `read_timeout` would include the time to upload the body
    "verification": {"timeout": "2s"},  # it follows a failed write, whose error it must not delay for long
}


class BucketBackend:
    """A `Backend` for the s3:// `url`, or in memory if that is None."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._stores: dict[_RequestType, MemoryStore | S3Store] = (
            {} if url else dict.fromkeys(_CLIENT_OPTIONS, MemoryStore())
        )

    @cached_property
    def _multipart_uploader(self) -> "MultipartUploader":
        from covey_service.storage.multipart import MultipartUploader  # botocore is slow to import

        assert self._url
        return MultipartUploader(self._url)

    @contextmanager
    def _open_store(self, request_type: _RequestType = "default") -> Iterator[MemoryStore | S3Store]:
        """Yield the store for one request, and raise obstore's errors as `OSError`."""
        if self._url and os.getpid() != _OWNER_PROCESS_ID:
            raise FailedPrecondition(
                "an S3 store cannot be used in a child of fork() after the parent process used a store: "
                'start the child with the "spawn" method, or create the client only after the fork',
                parameter="store",
            )
        try:
            if self._url and request_type not in self._stores:
                self._stores[request_type] = _create_s3_store(self._url, request_type)
            yield self._stores[request_type]
        except (BaseError, FileNotFoundError) as error:
            raise convert_obstore_error(error) from error

    def create_object(self, key: str, data: bytes) -> bool:
        write_id = secrets.token_hex(16)
        retrying = Retrying(
            retry=retry_if_exception_type(WriteConflictError),
            stop=stop_after_attempt(_MAX_CONFLICT_ATTEMPTS),
            wait=wait_random_exponential(0.05),
            reraise=True,
        )
        return retrying(self._try_create_object, key, data, write_id)

    def _try_create_object(self, key: str, data: bytes, write_id: str) -> bool:
        """A write whose response is lost either fails, or is retried by the client library and gets 412."""
        try:
            self._put_if_absent(key, data, {_WRITE_ID_ATTRIBUTE: write_id})
        except FileExistsError:
            try:
                return self._read_write_id(key, "default") == write_id
            except FileNotFoundError:  # it has been deleted since; writing again would undo that
                return False
        except OSError as error:
            if type(error) is OSError and error.errno is None:  # a transient error, with an unknown outcome
                with suppress(OSError):
                    return self._read_write_id(key, "verification") == write_id
            raise
        return True

    def _put_if_absent(self, key: str, data: bytes, attributes: dict[str, str]) -> None:
        with self._open_store("large_write" if len(data) > _LARGE_WRITE_BYTES else "default") as store:
            if self._url and len(data) > _MULTIPART_BYTES:
                self._multipart_uploader.create_object(key, data, attributes)
            else:
                store.put(key, data, mode="create", attributes=attributes)

    def _read_write_id(self, key: str, request_type: _RequestType) -> str | None:
        with self._open_store(request_type) as store:
            return store.get(key, options={"head": True}).attributes.get(_WRITE_ID_ATTRIBUTE)

    def replace_object(self, key: str, data: bytes) -> None:
        with self._open_store() as store:
            store.put(key, data, mode="overwrite")

    def read_object(self, key: str, length: int | None) -> memoryview:
        options: GetOptions | None = {"range": (0, length)} if length else None
        with self._open_store() as store:
            try:
                return memoryview(store.get(key, options=options).bytes())
            except BaseError as error:
                if not any(message in str(error) for message in _INVALID_RANGE_MESSAGES):
                    raise
                return memoryview(b"")  # no range of an empty object is valid

    def get_size(self, key: str) -> int:
        with self._open_store() as store:
            return store.head(key)["size"]

    def delete_object(self, key: str) -> None:
        with self._open_store() as store:
            store.delete(key)

    def iter_key_pages(self, prefix: str, after: str) -> Iterator[tuple[list[str], bool]]:
        with self._open_store() as store:
            # SeaweedFS returns no keys if the offset is the prefix itself.
            offset = f"{prefix}/{after}" if after else None
            chunks = store.list(prefix, offset=offset, chunk_size=_LIST_CHUNK_KEYS)
            while True:
                keys = [item["path"][len(prefix) + 1 :] for item in next(chunks, ())]
                yield keys, len(keys) < _LIST_CHUNK_KEYS

    def list_entries(self, prefix: str) -> list[ObjectMetadata]:
        with self._open_store() as store:
            items = store.list(prefix).collect()
        return [
            ObjectMetadata(item["path"][len(prefix) + 1 :], item["size"], item["last_modified"].timestamp())
            for item in items
        ]


def _create_s3_store(url: str, request_type: _RequestType) -> S3Store:
    client_options: ClientConfig = {
        "connect_timeout": "2s",
        "timeout": "600s",
        # Explicit client options replace the environment's, so this variable must be forwarded.
        "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
        **_CLIENT_OPTIONS[request_type],
    }
    # Fail within seconds, because the SDK retries too.
    retry_config: RetryConfig = {
        "max_retries": 0 if request_type == "verification" else 2,
        "retry_timeout": timedelta(seconds=5),
        "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1), "base": 2},
    }
    return S3Store.from_url(url, client_options=client_options, retry_config=retry_config)
