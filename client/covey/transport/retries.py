"""Repeats a call that failed because the server was unavailable."""

import math
import time
from collections.abc import Callable
from typing import TypeVar, cast

import grpc
import tenacity

from covey.errors import DeadlineExceeded, Unavailable
from covey.transport.channel import ReloadingChannel
from covey.transport.methods import CancellationToken
from covey.transport.status import decode_error, has_status_details

Result = TypeVar("Result")

_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=5.0) + tenacity.wait_random(0, 0.05)
_CLOCK_TOLERANCE_SECONDS = 0.02


class ServerUnavailable(Exception):
    """A retryable failure. An `Unavailable` that the caller's own callback raises is not one."""


class Retrier:
    def __init__(self, channel: ReloadingChannel, retries: int) -> None:
        self._channel, self._retry_limit = channel, tenacity.stop_after_attempt(retries + 1)

    def run_attempts(
        self,
        attempt: Callable[[], Result],
        cancellation: CancellationToken | None,
        deadline: float = math.inf,
    ) -> Result:
        """Call `attempt` with backoff until it returns. A final `grpc.RpcError` becomes a `CoveyError`."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServerUnavailable),
            wait=_BACKOFF,
            stop=self._retry_limit | tenacity.stop_before_delay(deadline - time.monotonic()),
            reraise=True,
        )
        try:
            return retrying(lambda: self._run_attempt(attempt, cancellation, deadline))
        except ServerUnavailable as error:
            raise Unavailable(f"{self._channel.address} is unavailable: {error}") from None

    def _run_attempt(
        self, attempt: Callable[[], Result], cancellation: CancellationToken | None, deadline: float
    ) -> Result:
        try:
            return attempt()
        except grpc.RpcError as rpc_error:
            error = decode_error(cast(grpc.Call, rpc_error))
            is_retryable = self._is_retryable(cast(grpc.Call, rpc_error))
        if not is_retryable or (cancellation and cancellation.is_cancelled):
            raise error
        # The server saw the deadline first, and closed a connection that had reached its maximum age.
        if time.monotonic() > deadline - _CLOCK_TOLERANCE_SECONDS:
            raise DeadlineExceeded("the deadline passed before the work was done", parameter="timeout")
        self._channel.reload_tls_files()  # a failed handshake is UNAVAILABLE too
        raise ServerUnavailable(str(error))

    def _is_retryable(self, failed_call: grpc.Call) -> bool:
        """A stopping grpcio server answers CANCELLED, with no status details, to calls not yet dispatched."""
        if failed_call.code() is grpc.StatusCode.CANCELLED:
            return not self._channel.is_closed and not has_status_details(failed_call)
        return failed_call.code() is grpc.StatusCode.UNAVAILABLE
