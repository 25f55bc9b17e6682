"""Requests and responses that travel as one message."""

from google.protobuf.message import DecodeError

from covey.errors import InvalidArgument, Reason, ResourceExhausted
from covey.transport import framing
from covey.transport.envelope import Envelope, inline_arrays
from covey.transport.methods import DynamicMessage, RpcMethod
from covey_service.rpc.call_scope import CallScope, HandlerDependencies


def _get_size_advice(method: RpcMethod) -> str:
    variant = method.streaming_variant
    return f"call {variant.name}, which takes any size" if variant else "send less"


def parse_request(method: RpcMethod, data: bytes) -> DynamicMessage:
    if len(data) > framing.MESSAGE_LIMIT:
        advice = "put its arrays in chunks" if method.name.endswith("Stream") else _get_size_advice(method)
        message = f"{framing.format_too_large('request')}: {advice}"
        raise ResourceExhausted(message, reason=Reason.REQUEST_TOO_LARGE)
    try:
        return method.request.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"the request is not a {method.request.DESCRIPTOR.full_name}") from None


def serialize_response(
    method: RpcMethod, response: Envelope[DynamicMessage], plain: bool = True, framing_bytes: int = 0
) -> bytes:
    """Return `response` as one message, with its arrays inline and room for `framing_bytes` more."""
    if sum(array.size for array in response.arrays.values()) <= framing.MESSAGE_LIMIT:
        data: bytes = inline_arrays(response, plain).SerializeToString()
        if len(data) + framing_bytes <= framing.MESSAGE_LIMIT:
            return data
    advice = _get_size_advice(method)
    if method.name == "Fit" and (model_id := response.message.model.info.id):
        advice = f"call FitStream, or GetModelStream for this model, {model_id}"
    raise ResourceExhausted(f"{framing.format_too_large('result')}: {advice}", reason=Reason.RESULT_TOO_LARGE)


def _discard_response(_: Envelope[DynamicMessage]) -> None:
    """The `ResponseCallback` of a unary method, whose route emits nothing."""


def run_unary_request(
    dependencies: HandlerDependencies,
    scope: CallScope,
    method: RpcMethod,
    request: Envelope[DynamicMessage],
    framing_bytes: int = 0,
) -> bytes:
    dispatch_request = dependencies.dispatcher.dispatch_request
    arguments = scope.context, method.name, request, _discard_response
    if method.name == "Predict":  # this thread saves a handoff, and has normal priority
        response = dispatch_request(*arguments)
    else:
        response = dependencies.worker_pool.submit(dispatch_request, *arguments).result()
    is_packed = method.can_answer_packed and request.message.packed
    return serialize_response(method, response, not is_packed, framing_bytes)
