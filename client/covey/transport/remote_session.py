"""The gRPC side of a Predict session: one stream at a time, and the requests that have no result yet."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import grpc

from covey.errors import Cancelled, CoveyError, Reason, ResourceExhausted, create_error
from covey.transport import framing
from covey.transport.channel import Stub
from covey.transport.envelope import Envelope, inline_arrays
from covey.transport.fields import get_optional_field
from covey.transport.methods import CancellationToken, DynamicMessage, ResultCallback
from covey.transport.retries import Retrier, ServerUnavailable
from covey.v1.predict_session_pb2 import PredictResult, PredictSessionRequest, PredictSessionResponse

_MAX_REQUESTS_PER_FRAME = 64


def _decode_result(result: PredictResult) -> Envelope[DynamicMessage] | CoveyError:
    if result.HasField("response"):
        return Envelope(result.response)
    error = result.error
    return create_error(
        error.code,
        error.message,
        reason=error.reason,
        parameter=get_optional_field(error, "parameter"),
        row=get_optional_field(error, "row"),
        column=get_optional_field(error, "column"),
    )


class RemoteSession:
    """`open_stream` takes an iterator of serialized frames, and returns the call.

    A thread opens streams and reads results while there is a stream or an unanswered request.
    """

    def __init__(self, open_stream: Callable[[Iterator[bytes]], Stub], retrier: Retrier) -> None:
        self._open_stream, self._retrier = open_stream, retrier
        self._unanswered: deque[tuple[bytes, ResultCallback]] = deque()
        self._sent_count = 0  # of those, on the current stream
        self._stream_number = 0  # changes when a stream ends, which stops its `_iter_frames`
        self._cancel_stream: Callable[[], object] = lambda: None
        self._cancellation = CancellationToken()
        self._is_running = self._is_closed = False
        self._condition = threading.Condition(threading.Lock())

    def submit(self, request: Envelope[DynamicMessage], on_result: ResultCallback) -> None:
        request.message.packed = True
        # Serialized frames concatenate into one frame with all of their requests.
        frame = PredictSessionRequest(requests=[inline_arrays(request, plain=False)]).SerializeToString()
        if len(frame) > framing.MESSAGE_LIMIT:
            message = f"{framing.format_too_large('request')}: call predict, which takes any size"
            raise ResourceExhausted(message, reason=Reason.REQUEST_TOO_LARGE)
        with self._condition:
            self._unanswered.append((frame, on_result))
            self._condition.notify_all()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run_streams, name="covey-session", daemon=True).start()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
            if self._unanswered:
                self._cancellation.cancel()
                self._cancel_stream()

    def _run_streams(self) -> None:
        while True:
            try:
                self._retrier.run_attempts(self._run_stream, self._cancellation)
            except Exception as error:  # grpcio raises ValueError for a closed channel
                self._fail_unanswered(error if isinstance(error, CoveyError) else Cancelled(str(error)))
            with self._condition:
                if not self._unanswered:
                    self._is_running = False
                    return

    def _fail_unanswered(self, error: CoveyError) -> None:
        with self._condition:
            failed_requests, self._unanswered = self._unanswered, deque()
        for _, on_result in failed_requests:
            on_result(error)

    def _run_stream(self) -> None:
        """Deliver one stream's results. Raise if it ends without any, so that only failures use retries."""
        stream, has_results = self._open_stream(self._iter_frames(self._stream_number)), False
        try:
            self._cancel_stream = stream.cancel
            if self._cancellation.is_cancelled:
                raise Cancelled("the session was closed")
            for frame in stream:
                results, has_results = PredictSessionResponse.FromString(frame).results, True
                with self._condition:
                    callbacks = [self._unanswered.popleft()[1] for _ in results]
                    self._sent_count -= len(callbacks)
                for on_result, result in zip(callbacks, results):
                    on_result(_decode_result(result))
        except grpc.RpcError:
            if not has_results:
                raise
        finally:
            stream.cancel()
            with self._condition:
                self._stream_number, self._sent_count = self._stream_number + 1, 0
                self._condition.notify_all()
        if not has_results:
            raise ServerUnavailable("the stream ended without a result")

    def _iter_frames(self, stream_number: int) -> Iterator[bytes]:
        while frame := self._take_frame(stream_number):
            yield frame

    def _take_frame(self, stream_number: int) -> bytes:
        """Block for unsent requests, and return them as a frame. Return b"" if the stream should end."""
        with self._condition:
            while stream_number == self._stream_number:
                if len(self._unanswered) > self._sent_count:
                    parts, free_bytes = [], framing.MESSAGE_LIMIT
                    start = self._sent_count
                    for part, _ in islice(self._unanswered, start, start + _MAX_REQUESTS_PER_FRAME):
                        if (free_bytes := free_bytes - len(part)) < 0:
                            break
                        parts.append(part)
                    self._sent_count += len(parts)
                    return b"".join(parts)
                if self._is_closed:
                    break
                self._condition.wait()
        return b""
