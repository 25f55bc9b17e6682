"""Receives the request of a streaming variant, and the chunks that it announces."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, wait
from contextlib import suppress

import grpc

from covey.errors import Cancelled, InvalidArgument
from covey.transport import framing
from covey.transport.envelope import Envelope, iter_slotted_arrays
from covey.transport.methods import DynamicMessage
from covey.v1.array_pb2 import NUMBER_TYPE_UINT8
from covey_service.operations.limits import Limits
from covey_service.rpc.call_scope import CallScope
from covey_service.scheduling.polling import draw_poll_interval

# A caller may keep its side of a stream open. The work then starts after this delay.
_HALF_CLOSE_TIMEOUT_SECONDS = 0.5


class UploadReader:
    def __init__(
        self,
        scope: CallScope,
        limits: Limits,
        parse_frame: Callable[[bytes], DynamicMessage],
        frames: Iterator[bytes],
    ) -> None:
        self._scope, self._limits, self._parse_frame, self._frames = scope, limits, parse_frame, frames
        self._last_frame_time: float | None = time.monotonic()  # None once the request is complete
        self._has_surplus_frame = False

    def receive_request(
        self, pool: Executor, stall_seconds: float, progress_frame: bytes
    ) -> Generator[bytes, None, Envelope[DynamicMessage]]:
        """Read the request in a thread of `pool`, and yield `progress_frame` periodically meanwhile.

        Raises if no frame arrives for `stall_seconds`, or if the request's memory is revoked.
        """
        reservation = self._scope.context.reservation
        reservation.claim.is_revocable = True
        future = pool.submit(self._read_request)
        try:
            while True:
                yield progress_frame
                if wait([future], draw_poll_interval()).done:
                    break
                reservation.claim.raise_if_revoked()
                last_frame_time = self._last_frame_time
                if last_frame_time is not None and time.monotonic() - last_frame_time > stall_seconds:
                    raise Cancelled(
                        f"the upload sent nothing for {stall_seconds:g} s", parameter="stall_seconds"
                    )
        except BaseException:
            # Only the end of the RPC unblocks the reading thread, which may reserve memory until then.
            future.add_done_callback(lambda _: reservation.release_all())
            raise
        reservation.claim.is_revocable = False
        reservation.claim.raise_if_revoked()
        try:
            return future.result()
        finally:
            del future  # its exception refers to this frame, and the cycle would hold the arrays

    def reject_surplus_frame(self) -> None:
        """Raise if a frame has arrived after the request and all of its chunks."""
        if self._has_surplus_frame:
            raise InvalidArgument(
                "a stream takes one request and the chunks that its shapes announce, "
                "but a second request or a surplus chunk followed them"
            )

    def _read_request(self) -> Envelope[DynamicMessage]:
        frames = self._iter_frames()
        first_frame = self._parse_frame(next(frames, b""))
        if not first_frame.HasField("request"):
            raise InvalidArgument("a stream must begin with its request")
        self._scope.request_message = first_frame.request
        request = framing.decode_frames(
            first_frame, "request", frames, self._parse_frame, self._reserve_arrays
        )
        self._last_frame_time = None
        watcher = threading.Thread(target=self._detect_surplus_frame, name="covey-upload", daemon=True)
        watcher.start()
        watcher.join(_HALF_CLOSE_TIMEOUT_SECONDS)
        self.reject_surplus_frame()
        return request

    def _detect_surplus_frame(self) -> None:
        """Block until the caller sends a frame or half-closes the stream, or the call ends."""
        with suppress(grpc.RpcError):
            self._has_surplus_frame = next(self._frames, None) is not None

    def _iter_frames(self) -> Iterator[bytes]:
        for frame in self._frames:
            self._last_frame_time = time.monotonic()
            yield frame

    def _reserve_arrays(self, byte_count: int) -> None:
        """Check the announced arrays against the limits, before they are allocated."""
        message = self._scope.request_message
        self._limits.check_upload_size(byte_count + message.ByteSize())
        for array in iter_slotted_arrays(message):
            if array.type != NUMBER_TYPE_UINT8:  # a model file is not a table
                row_count, column_count, *_ = *array.shape, 0, 0
                self._limits.check_shape(row_count, column_count)
        self._scope.context.reservation.reserve_memory(byte_count)
