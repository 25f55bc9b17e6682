"""Notification that numba has started to compile a kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


class _FirstCompileListener(event.Listener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback
        self._has_fired = False

    def on_start(self, compile_event: object) -> None:
        if not self._has_fired:  # numba holds its global compiler lock here
            self._has_fired = True
            self._callback()

    def on_end(self, compile_event: object) -> None:
        pass


@contextmanager
def on_first_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Within the context, call `callback` once, at the first kernel cache miss on any thread."""
    with event.install_listener("numba:compile", _FirstCompileListener(callback)):
        yield
