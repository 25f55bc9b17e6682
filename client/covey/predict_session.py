"""A persistent, pipelined connection for many small Predict requests."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Self

from covey import requests
from covey.errors import CoveyError, DeadlineExceeded, FailedPrecondition
from covey.results.prediction import Prediction
from covey.results.protocols import Data
from covey.tables.table import ColumnKind, Table
from covey.transport.envelope import Envelope
from covey.transport.methods import DynamicMessage, TransportSession
from covey.v1.predict_pb2 import PredictRequest

MAX_PENDING_REQUESTS = 256

_TableSender = Callable[[Data], "Future[Prediction]"]


def _create_timeout_error() -> DeadlineExceeded:
    return DeadlineExceeded("the timeout passed before the result arrived", parameter="timeout")


class PredictSession:
    """Sends Predict requests for one model over one stream, which it reopens as needed. It is thread-safe.

    Create it with `Client.open_predict_session`. A request that fails does not affect the others.
    """

    def __init__(
        self,
        transport: TransportSession,
        template: PredictRequest,
        send_input: Callable[[Data, _TableSender], "Future[Prediction]"],
        timeout: float | None,
    ) -> None:
        self._transport, self._send_input, self._timeout = transport, send_input, timeout
        self._template = template.SerializeToString()
        self._pending_count = 0
        self._is_closed = False
        self._condition = threading.Condition(threading.Lock())

    def submit(self, data: Data) -> "Future[Prediction]":
        """Send `data` without waiting for its result. Blocks while `MAX_PENDING_REQUESTS` have no result.

        An error in `data` is the future's exception. The future's callbacks must not wait for the session.
        """
        if self._is_closed:
            raise FailedPrecondition("the session is closed")
        try:
            return self._send_input(data, self._send_table)
        except CoveyError as error:
            future: Future[Prediction] = Future()
            future.set_exception(error)
            return future

    def predict(self, data: Data) -> Prediction:
        """Send `data`, and wait for its result."""
        return self._wait_for_result(self.submit(data))

    def predict_each(self, tables: Iterable[Data]) -> Iterator[Prediction | CoveyError]:
        """Yield the prediction or the error of each of `tables`, in order, while later ones are in flight."""
        futures: deque[Future[Prediction]] = deque()
        for table in tables:
            futures.append(self.submit(table))
            while futures and futures[0].done():
                yield self._wait_for_outcome(futures.popleft())
        yield from map(self._wait_for_outcome, futures)

    def close(self, *, wait: bool = True) -> None:
        """End the stream, after the pending results if `wait`. Requests still pending fail as `Cancelled`."""
        try:
            with self._condition:
                self._is_closed = True
                self._condition.wait_for(lambda: not (wait and self._pending_count), self._timeout)
        finally:
            self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close(wait=error_type is None)

    def _wait_for_result(self, future: "Future[Prediction]") -> Prediction:
        try:
            return future.result(self._timeout)
        except TimeoutError:
            raise _create_timeout_error() from None

    def _wait_for_outcome(self, future: "Future[Prediction]") -> Prediction | CoveyError:
        try:
            return self._wait_for_result(future)
        except CoveyError as error:
            return error

    def _send_table(self, table: Data) -> "Future[Prediction]":
        request = requests.build_table_request(PredictRequest.FromString(self._template), table)
        future: Future[Prediction] = Future()
        future.set_running_or_notify_cancel()

        def set_outcome(outcome: Envelope[DynamicMessage] | CoveyError) -> None:
            if isinstance(outcome, CoveyError):
                future.set_exception(outcome)
            else:
                future.set_result(Prediction(outcome))
            with self._condition:
                self._pending_count -= 1
                self._condition.notify_all()

        with self._condition:
            if not self._condition.wait_for(
                lambda: self._pending_count < MAX_PENDING_REQUESTS, self._timeout
            ):
                raise _create_timeout_error()
            self._pending_count += 1
        try:
            self._transport.submit(request, set_outcome)
        except CoveyError as error:
            set_outcome(error)
        if isinstance(table, Table) and any(column.kind is ColumnKind.IDENTIFIER for column in table.columns):
            self._wait_for_result(future)  # raises if the model needs a column that was withheld
        return future


class AsyncPredictSession:
    """`PredictSession` for asyncio: concurrent `predict` calls are pipelined."""

    def __init__(self, session: PredictSession) -> None:
        self._session = session

    async def predict(self, data: Data) -> Prediction:
        """Send `data`, and wait for its result."""
        import asyncio  # lazily, so that a synchronous program does not import it

        future = await asyncio.to_thread(self._session.submit, data)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), self._session._timeout)
        except TimeoutError:
            raise _create_timeout_error() from None

    async def close(self, *, wait: bool = True) -> None:
        """Like `PredictSession.close`."""
        import asyncio

        await asyncio.to_thread(self._session.close, wait=wait)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await self.close(wait=error_type is None)
