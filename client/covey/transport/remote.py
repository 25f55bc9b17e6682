"""The gRPC transport. It chooses between a unary method and its streaming variant, and retries."""

import itertools
import math
import re
import time
import uuid
from collections.abc import Iterable, Iterator

import grpc

from covey.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted
from covey.transport import framing
from covey.transport.channel import ReloadingChannel, is_loopback
from covey.transport.envelope import Envelope, inline_arrays
from covey.transport.methods import METHODS, ClientCall, DynamicMessage, RpcMethod
from covey.transport.remote_session import RemoteSession
from covey.transport.retries import Retrier
from covey.transport.tls import Tls

Responses = list[Envelope[DynamicMessage]]


class RemoteTransport:
    """A channel to the server at `address`. A call is repeated up to `retries` times after UNAVAILABLE."""

    def __init__(
        self, address: str, token: str | None, tls: Tls | None, allow_plaintext_token: bool, retries: int
    ) -> None:
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            message = "a token must be printable ASCII, without spaces or line ends"
            raise InvalidArgument(message, parameter="token")
        if token and tls is None and not allow_plaintext_token and not is_loopback(address):
            raise InvalidArgument(
                f"the token would travel to {address} in plaintext: enable tls, or allow_plaintext_token",
                parameter="tls",
            )
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._channel = ReloadingChannel(address, tls)
        self._retrier = Retrier(self._channel, retries)

    def open_session(self) -> RemoteSession:
        method = METHODS["PredictSession"]
        return RemoteSession(
            lambda frames: self._channel.get_stub(method)(frames, None, self._metadata), self._retrier
        )

    def close(self) -> None:
        self._channel.close()

    def send(self, call: ClientCall) -> Responses:
        method, message = METHODS[call.method], call.request.message
        if method.takes_request_id and not message.request_id:
            message.request_id = uuid.uuid4().hex
        if method.can_answer_packed:
            message.packed = True  # on the streaming variant too, so that a retry on either is identical
        deadline = time.monotonic() + (math.inf if call.timeout is None else call.timeout)
        variant = method.streaming_variant
        if variant is None:
            return self._send_with_retries(method, call, deadline)
        if _is_small_request(method, call):
            try:
                return self._send_with_retries(method, call, deadline)
            except ResourceExhausted as error:
                if error.reason != Reason.RESULT_TOO_LARGE:
                    raise
        return self._send_with_retries(variant, call, deadline)

    def _send_with_retries(self, method: RpcMethod, call: ClientCall, deadline: float) -> Responses:
        send_request = self._send_stream if method.streams_requests else self._send_single_request

        def send_once() -> Responses:
            return send_request(method, call, None if deadline == math.inf else deadline - time.monotonic())

        return self._retrier.run_attempts(send_once, call.cancellation, deadline)

    def _send_single_request(self, method: RpcMethod, call: ClientCall, timeout: float | None) -> Responses:
        request = inline_arrays(call.request, plain=False).SerializeToString()
        stub, parse_response = self._channel.get_stub(method), method.response.FromString
        if method.streams_responses:
            stream = stub(request, timeout, self._metadata)
            return _collect_responses(stream, map(Envelope, map(parse_response, stream)), call)
        if call.cancellation is None:
            return [Envelope(parse_response(stub(request, timeout, self._metadata)))]
        future = stub.future(request, timeout, self._metadata)
        call.cancellation.attach(future.cancel)
        try:
            return [Envelope(parse_response(future.result()))]
        except grpc.FutureCancelledError:
            raise Cancelled("the call was cancelled") from None

    def _send_stream(self, method: RpcMethod, call: ClientCall, timeout: float | None) -> Responses:
        frames = framing.encode_frames(call.request, method.request, "request")
        first_frame = next(frames)
        if len(first_frame) > framing.MESSAGE_LIMIT:
            raise ResourceExhausted(
                "the table's names and categories take more than 4 MiB: leave out columns of ids or free text"
            )
        stub = self._channel.get_stub(method)
        stream = stub(itertools.chain([first_frame], frames), timeout, self._metadata)

        def iter_responses() -> Iterator[Envelope[DynamicMessage]]:
            for frame in map(method.response.FromString, stream):
                if frame.HasField("response"):
                    yield framing.decode_frames(frame, "response", stream, method.response.FromString)
                elif call.on_progress:
                    call.on_progress(frame.progress)

        return _collect_responses(stream, iter_responses(), call)


def _is_small_request(method: RpcMethod, call: ClientCall) -> bool:
    """Whether to try the unary method, which takes a third of a stream's time to set up."""
    if not method.can_answer_packed or call.on_progress:
        return False
    table = call.request.message.table
    if table.dataset_id or table.parquet_path:  # its size is unknown here
        return False
    array_bytes = sum(values.nbytes for values in call.request.arrays.values())
    return array_bytes <= framing.INLINE_BYTES and (
        not table.columns or table.ByteSize() <= framing.INLINE_BYTES
    )


def _collect_responses(
    stream: grpc.RpcContext, responses: Iterable[Envelope[DynamicMessage]], call: ClientCall
) -> Responses:
    if call.cancellation:
        call.cancellation.attach(stream.cancel)
    try:
        return [response for response in responses if not (call.intercept and call.intercept(response))]
    finally:
        stream.cancel()  # stops the server's work if a callback raised, or on Ctrl-C
