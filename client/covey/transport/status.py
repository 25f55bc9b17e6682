"""A `CoveyError`'s structured fields as gRPC's rich status: `google.rpc.ErrorInfo` and `BadRequest`."""

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from covey.errors import CoveyError, InvalidArgument, create_error

ERROR_DOMAIN = "covey"
MAX_FIELD_LENGTH = 200  # characters; gRPC drops a status of more than 8 KB


def build_status_metadata(error: CoveyError, code_name: str, message: str) -> tuple[tuple[str, bytes], ...]:
    """Return the trailing metadata of a call that ends with the status `code_name` and the text `message`."""
    fields = {"parameter": error.parameter, "row": error.row, "column": error.column}
    metadata = {key: str(value)[:MAX_FIELD_LENGTH] for key, value in fields.items() if value is not None}
    status = status_pb2.Status(code=code_pb2.Code.Value(code_name), message=message)
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN, metadata=metadata)
    status.details.add().Pack(info)
    if isinstance(error, InvalidArgument) and metadata:
        bad_request = error_details_pb2.BadRequest()
        # The status has the description already, and a second copy could take it past the size limit.
        bad_request.field_violations.add(field=metadata.get("parameter", "table"), reason=error.reason)
        status.details.add().Pack(bad_request)
    return tuple(rpc_status.to_status(status).trailing_metadata)


def has_status_details(call: grpc.Call) -> bool:
    """Whether a handler of the server chose the status of the failed `call`, rather than the transport."""
    return rpc_status.from_call(call) is not None


def decode_error(call: grpc.Call) -> CoveyError:
    """Return the error for a failed `call`. A failure in the transport has no structured fields."""
    info = error_details_pb2.ErrorInfo()
    if status := rpc_status.from_call(call):
        for detail in status.details:
            detail.Unpack(info)  # ignores a detail of another type
    row = info.metadata.get("row")
    return create_error(
        call.code().name,
        call.details() or "",
        reason=info.reason,
        parameter=info.metadata.get("parameter"),
        row=None if row is None else int(row),
        column=info.metadata.get("column"),
    )
