"""The handler of PredictSession: a persistent stream of Predict requests, each with its own status."""

import time
from collections.abc import Iterator

import grpc

from covey.errors import Unauthenticated
from covey.transport.envelope import Envelope
from covey.transport.framing import MESSAGE_LIMIT
from covey.transport.methods import METHODS, RpcMethod
from covey.transport.status import MAX_FIELD_LENGTH
from covey.v1.predict_pb2 import PredictRequest
from covey.v1.predict_session_pb2 import PredictError, PredictSessionResponse
from covey_service.rpc.call_scope import CallScope, HandlerDependencies, MessageScope
from covey_service.rpc.messages import parse_request, run_unary_request

_PREDICT = METHODS["Predict"]
_MAX_RESULTS_PER_FRAME = 64  # the caller decodes these while the next are computed
_FRAMING_BYTES = 16  # the tags and lengths around one response


def handle_predict_session(
    dependencies: HandlerDependencies,
    method: RpcMethod,
    frames: Iterator[bytes],
    grpc_context: grpc.ServicerContext,
) -> Iterator[bytes]:
    with CallScope(dependencies, method, grpc_context) as scope:
        scope.accept_call()
        dependencies.metrics.active_calls.discard(scope)  # a drain waits only for its requests
        # A new stream lets the caller find new replicas, and present its current certificate.
        end_time = time.monotonic() + dependencies.session_seconds
        for frame in frames:
            if (
                dependencies.authenticator.authorize_call(grpc_context, method.name)
                != scope.context.namespace
            ):
                raise Unauthenticated("the stream's credential now has another namespace")
            dependencies.limits.check_upload_size(len(frame))
            results: list[bytes] = []
            result_bytes = 0
            for request in parse_request(method, frame).requests:
                scope.context.execution.raise_if_stopped()
                result = _answer_request(dependencies, scope, grpc_context, request)
                if len(results) == _MAX_RESULTS_PER_FRAME or result_bytes + len(result) > MESSAGE_LIMIT:
                    yield b"".join(results)
                    results, result_bytes = [], 0
                results.append(result)
                result_bytes += len(result)
            if results:
                yield b"".join(results)
            if dependencies.draining.is_set() or time.monotonic() > end_time:
                return


def _answer_request(
    dependencies: HandlerDependencies,
    session_scope: CallScope,
    grpc_context: grpc.ServicerContext,
    request: PredictRequest,
) -> bytes:
    """Return a serialized `PredictSessionResponse` with one result. Their concatenation is one too."""
    frame = PredictSessionResponse()
    with MessageScope(dependencies, _PREDICT, grpc_context, session_scope.context) as scope:
        scope.wait_for_turn()
        response = run_unary_request(dependencies, scope, _PREDICT, Envelope(request), _FRAMING_BYTES)
        frame.results.add().response.MergeFromString(response)
    if error := scope.error:
        frame.results.add(
            error=PredictError(
                code=error.code,
                message=str(error),
                reason=error.reason,
                parameter=error.parameter,
                row=error.row,
                column=error.column and error.column[:MAX_FIELD_LENGTH],
            )
        )
    return frame.SerializeToString()
