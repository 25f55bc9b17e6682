"""`on_first_compile`."""

import numba

from covey_service.runtime.compile_events import on_first_compile


def test_callback_runs_once_and_only_for_a_compilation():
    increment = numba.njit(lambda value: value + 1)
    calls = []
    with on_first_compile(lambda: calls.append("two compilations")):
        increment(1)
        increment(1.0)
    with on_first_compile(lambda: calls.append("no compilation")):
        increment(2)
    increment(1j)
    assert calls == ["two compilations"]
