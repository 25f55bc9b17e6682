"""The decorators that compile kernels.

Kernels are serial and release the GIL; `ExecutionContext` runs them in parallel. They never use fast-math, so
the summation order is fixed and NaN keeps its IEEE 754 semantics. They are compiled without reference
counting, so they cannot allocate or return arrays.
"""

from collections.abc import Callable
from typing import TypeVar, cast

from covey_service.runtime.numba_internals import create_dispatcher

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile a function that Python or another kernel calls, and cache its machine code on disk."""
    return cast(Function, create_dispatcher(function, is_python_callable=True, is_inlined=False))


def subkernel(function: Function) -> Function:
    """Compile a function that only kernels call. Python must not call it."""
    return cast(Function, create_dispatcher(function, is_python_callable=False, is_inlined=False))


def inline_kernel(function: Function) -> Function:
    """Like `subkernel`, but always inlined, so that vectors stay in registers and constant arguments fold."""
    return cast(Function, create_dispatcher(function, is_python_callable=False, is_inlined=True))
