"""Kernel calls that bypass numba's type dispatch."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numba

from covey_service.runtime.numba_internals import Dispatcher

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def bind_first_signature(kernel: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Return a function that calls `kernel` as compiled for the argument types of the first call.

    numba infers the type of a named tuple in Python on every call, which can take longer than the kernel.
    Later calls are not type-checked: pass positional arguments of the same types, dtypes and layouts.
    """
    dispatcher: Dispatcher = kernel
    entry_point: Callable[..., Result] | None = None

    def call_entry_point(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        nonlocal entry_point
        if entry_point is None:
            entry_point = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry_point(*arguments, **keywords)

    return call_entry_point
