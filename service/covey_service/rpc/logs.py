"""JSON logs on standard error. They contain no tokens, caller data or tracebacks."""

import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from covey.errors import CoveyError

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

_MAX_CAUSE_LENGTH = 300  # characters


class _BestEffortLogger(structlog.WriteLogger):
    """Drops a line that cannot be written, so that a log on a full disk does not fail calls."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = msg


def configure_logging(level: str) -> None:
    warnings.simplefilter("ignore")  # warnings are not JSON, and may quote data
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _BestEffortLogger(sys.stderr),
        cache_logger_on_first_use=True,
    )


def get_log_function(status: str) -> Callable[..., object]:
    """Return `log.error` for a status that an operator must act on, and `log.info` for a caller's error."""
    return log.error if status in ("INTERNAL", "DATA_LOSS", "UNAVAILABLE") else log.info


def log_job_error(job_id: str, error: BaseException) -> None:
    status = error.code if isinstance(error, CoveyError) else "INTERNAL"
    get_log_function(status)("job", job_id=job_id, **describe_error(error))


def describe_error(error: BaseException) -> dict[str, str]:
    """Return the log fields of `error`, without its text, which may quote the caller's data.

    A `CoveyError` has its code, and the first line of its cause: a store's or scheduler's error. Any other
    exception has its type and source line.
    """
    if isinstance(error, CoveyError):
        if error.__cause__ is None:
            return {"error": error.code}
        return {"error": error.code, "cause": str(error.__cause__).partition("\n")[0][:_MAX_CAUSE_LENGTH]}
    frames = traceback.extract_tb(error.__traceback__)
    last_frame = next((frame for frame in reversed(frames) if "covey" in frame.filename), frames[-1])
    return {"error": type(error).__name__, "at": f"{Path(last_frame.filename).name}:{last_frame.lineno}"}
