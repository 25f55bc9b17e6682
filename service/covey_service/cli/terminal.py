"""Standard output and standard error. Users' text is never read as markup, nor sent as control codes."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from covey import CoveyError, Progress
from covey.results.display import escape_unprintable, format_count, format_value, is_numeric_column

TextTable = Mapping[str, Sequence[object]]  # the cells of each column, by heading
ProgressReporter = Callable[[Progress], None]
_UNLIMITED_WIDTH = 100_000  # when the output is not a terminal, a row stays on one line
_LOG_INTERVAL_SECONDS = 5


class ClosedPipeError(Exception):
    """The reader of standard output has closed it."""


def write_stdout(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        if isinstance(error, BrokenPipeError):
            raise ClosedPipeError from None
        raise CoveyError(f"cannot write to standard output: {error.strerror}") from None


def write_verbatim(text: str) -> None:
    """Write `text` unchanged, as UTF-8, to a file or pipe. A terminal gets control characters escaped."""
    if sys.stdout.isatty():
        text = "\n".join(map(escape_unprintable, text.split("\n")))
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    write_stdout(text)


def write_stderr(text: str) -> None:
    print(escape_unprintable(text), file=sys.stderr, flush=True)


def format_table(columns: TextTable) -> str:
    """Return aligned text. A cell that is a list takes one line per item on a terminal, else one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    is_terminal = sys.stdout.isatty()

    def create_text(value: object) -> Text:
        items = value if isinstance(value, list) else [value]
        return Text(("\n" if is_terminal else "; ").join(map(format_value, items)))

    table = Table(box=None, pad_edge=False)
    for name, column in columns.items():
        is_numeric = is_numeric_column(column)
        table.add_column(
            create_text(name.rstrip()), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in zip(*columns.values()):
        table.add_row(*map(create_text, row))
    buffer = io.StringIO()
    Console(file=buffer, width=None if is_terminal else _UNLIMITED_WIDTH, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def format_progress(progress: Progress) -> str:
    parts = [progress.stage or "working"]
    if progress.level:
        parts.append(f"level {progress.level}")
    if progress.done:
        parts.append(f"{progress.done:,} done, {progress.pending:,} pending")
    if progress.clusters:
        parts.append(format_count(progress.clusters, "cluster"))
    return escape_unprintable("; ".join(parts))


def show_progress() -> AbstractContextManager[ProgressReporter]:
    """Return a context that yields a callback: a bar on a terminal, otherwise a line every few seconds."""
    return _show_progress_bar() if sys.stderr.isatty() else _show_progress_log()


@contextmanager
def _show_progress_log() -> Iterator[ProgressReporter]:
    next_log_time, last_logged = time.monotonic() + _LOG_INTERVAL_SECONDS, None

    def log_progress(progress: Progress) -> None:
        nonlocal next_log_time, last_logged
        if time.monotonic() >= next_log_time and progress != last_logged:
            next_log_time, last_logged = time.monotonic() + _LOG_INTERVAL_SECONDS, progress
            write_stderr(format_progress(progress))

    yield log_progress


@contextmanager
def _show_progress_bar() -> Iterator[ProgressReporter]:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as ProgressBar

    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, highlight=False, markup=False)
    with ProgressBar(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)

        def update_bar(progress: Progress) -> None:
            total = progress.done + progress.pending + 1  # a full bar would stop its elapsed time
            bar.update(task, description=format_progress(progress), completed=progress.done, total=total)

        yield update_bar
