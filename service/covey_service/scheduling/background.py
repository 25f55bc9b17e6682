"""Runs work in a background thread, and streams its responses and progress to the calling thread."""

import queue
import threading
import time
from collections.abc import Callable, Generator

from google.protobuf.message import Message

from covey.transport.envelope import Envelope
from covey.v1.progress_pb2 import Progress
from covey_service.runtime.execution import ExecutionContext, ProgressState, initialize_work_thread
from covey_service.scheduling.polling import draw_poll_interval

ResponseCallback = Callable[[Envelope[Message]], None]


def create_progress_message(progress: ProgressState) -> Progress:
    return Progress(
        stage=progress.stage,
        done=progress.done,
        pending=progress.pending,
        level=progress.level,
        clusters=progress.clusters,
    )


def _start_daemon_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="covey-work", daemon=True).start()


def stream_events(
    execution: ExecutionContext,
    work: Callable[[ResponseCallback], None],
    start: Callable[[Callable[[], None]], object] = _start_daemon_thread,
) -> Generator[Envelope[Message] | Progress, None, None]:
    """Run `work` in the thread that `start` provides, and yield the responses that it emits.

    Also yields the progress of `execution`: at the start, periodically, and before a response if it has
    changed. An exception from `work` is re-raised. Closing the generator cancels `execution`, and blocks
    until `work` has returned.
    """
    events: queue.SimpleQueue[Envelope[Message] | BaseException | None] = queue.SimpleQueue()
    finished = threading.Event()

    def run_work() -> None:
        try:
            initialize_work_thread()
            work(events.put)
            events.put(None)
        except BaseException as error:
            events.put(error)
        finally:
            finished.set()

    start(run_work)
    try:
        reported_progress, next_report_time = None, 0.0
        while True:
            if time.monotonic() >= next_report_time:
                reported_progress = execution.progress
                next_report_time = time.monotonic() + draw_poll_interval()
                yield create_progress_message(reported_progress)
            try:
                event = events.get(timeout=max(next_report_time - time.monotonic(), 0))
            except queue.Empty:
                continue
            if event is None:
                return
            if isinstance(event, BaseException):
                raise event
            if execution.progress != reported_progress:
                reported_progress = execution.progress
                yield create_progress_message(reported_progress)
            yield event
    finally:
        execution.cancel()
        finished.wait()
