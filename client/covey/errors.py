"""Covey's errors. Each class maps to the gRPC status named in its `code`, in local mode too."""

from enum import StrEnum
from typing import ClassVar


class Reason(StrEnum):
    """Machine-readable causes, more specific than a status code. They travel in `google.rpc.ErrorInfo`."""

    MISSING_VALUE = "MISSING_VALUE"  # a cell is missing, and `missing` does not say what to do
    INVALID_VALUE = "INVALID_VALUE"  # a cell or a row cannot be used
    SCHEMA_MISMATCH = "SCHEMA_MISMATCH"  # the table's columns are not the model's
    INVALID_MODEL = "INVALID_MODEL"  # a model's arrays are inconsistent
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"  # a server limit, which `parameter` names
    MEMORY_LIMIT = "MEMORY_LIMIT"  # the work needs more memory than it may use
    SERVER_OVERLOADED = "SERVER_OVERLOADED"  # the work would fit on an idle server
    REQUEST_TOO_LARGE = "REQUEST_TOO_LARGE"  # for one message; the streaming RPC takes it
    RESULT_TOO_LARGE = "RESULT_TOO_LARGE"  # for one message; the streaming RPC returns it


class CoveyError(Exception):
    """The base of every error that Covey raises.

    `reason` is a `Reason`, or `code` if there is no more specific one. `parameter` names the argument to
    change. `row` (an index from 0) and `column` (a name, or an index as text) locate the cause in the table.
    A field that does not apply is None.
    """

    code: ClassVar[str] = "INTERNAL"

    def __init__(
        self,
        message: str = "",
        *,
        reason: str | None = None,
        parameter: str | None = None,
        row: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason or self.code
        self.parameter, self.row, self.column = parameter, row, column


class InvalidArgument(CoveyError, ValueError):
    """The data or a parameter is invalid."""

    code = "INVALID_ARGUMENT"


class NotFound(CoveyError):
    """No such model, data set or job exists in the caller's namespace."""

    code = "NOT_FOUND"


class FailedPrecondition(CoveyError):
    """The call is valid, but the model, job or server is not in a state that allows it."""

    code = "FAILED_PRECONDITION"


class ResourceExhausted(CoveyError):
    """The work exceeds a limit of size, memory, queue length or quota; the message says what to change."""

    code = "RESOURCE_EXHAUSTED"


class Cancelled(CoveyError):
    """The caller cancelled the work."""

    code = "CANCELLED"


class DeadlineExceeded(CoveyError):
    """The work did not finish within the caller's timeout."""

    code = "DEADLINE_EXCEEDED"


class Unavailable(CoveyError):
    """The server, its store or its scheduler is unreachable. A retry may succeed."""

    code = "UNAVAILABLE"


class DataLoss(CoveyError):
    """A stored file is damaged."""

    code = "DATA_LOSS"


class Unauthenticated(CoveyError):
    """The call has no valid token or client certificate."""

    code = "UNAUTHENTICATED"


class PermissionDenied(CoveyError):
    """The caller's credential does not allow this call."""

    code = "PERMISSION_DENIED"


def create_error(
    code: str,
    message: str,
    *,
    reason: str | None = None,
    parameter: str | None = None,
    row: int | None = None,
    column: str | None = None,
) -> CoveyError:
    """Return an instance of the error class for the gRPC status named `code`."""
    error_types = {error_type.code: error_type for error_type in CoveyError.__subclasses__()}
    error_type = error_types.get(code, CoveyError)
    return error_type(message, reason=reason, parameter=parameter, row=row, column=column)
