"""Classifies the failures of S3 requests as the `OSError` types that a `Backend` raises."""

import errno
import re

from obstore.exceptions import AlreadyExistsError

from covey_service.storage.backend import BucketNotFoundError, RequestRejectedError

_TRANSIENT_STATUSES = (408, 429, 499)
# S3 sends these transient errors with status 400, or 404 for an upload that was aborted.
_TRANSIENT_CODES = ("RequestTimeout", "IncompleteBody", "BadDigest", "NoSuchUpload")


class WriteConflictError(OSError):
    """A conditional write raced another write, and must be repeated (HTTP 409)."""


def create_s3_error(status: int, code: str, message: str) -> OSError:
    """Return the error for an HTTP `status` (0 if there was no response) and an S3 error `code`."""
    if code == "NoSuchBucket":
        return BucketNotFoundError(message)
    if status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return OSError(message)
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
        return PermissionError(message)
    if status == 404:
        return FileNotFoundError(message)
    if status == 409:
        return WriteConflictError(message)
    if status == 412:
        return FileExistsError(message)
    if status == 507 or code == "XMinioAdminBucketQuotaExceeded":
        return OSError(errno.ENOSPC, message)
    if 300 <= status < 500 or status == 501:
        return RequestRejectedError(message)
    return OSError(message)


def convert_obstore_error(error: Exception) -> OSError:
    """obstore reports the status and the code only as text, and gives 409 and 412 the same type."""
    message = str(error)
    if match := re.search(r"status code: (\d{3})", message):
        code_match = re.search(r"<Code>(\w+)</Code>", message)
        return create_s3_error(int(match[1]), code_match[1] if code_match else "", message)
    if "Received redirect" in message:  # the bucket is in another region
        return RequestRejectedError(message)
    if isinstance(error, AlreadyExistsError):  # the in-memory store has no HTTP status
        return FileExistsError(message)
    return FileNotFoundError(message) if isinstance(error, FileNotFoundError) else OSError(message)
