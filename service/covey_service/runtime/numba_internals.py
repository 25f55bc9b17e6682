"""Every use of numba's private interfaces. Review this module when the numba version changes."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from covey_service.runtime import kernel_cache

# numba objects that have no type annotations.
Dispatcher: TypeAlias = Any
_Signature: TypeAlias = Any
_TargetContext: TypeAlias = Any
_CompileResult: TypeAlias = Any

_DAMAGED_FILE_ERRORS = (EOFError, pickle.UnpicklingError)

if sys.platform != "win32":
    # `fork` waits for another thread's compilation: the child could never acquire the lock that it holds.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def create_dispatcher(
    function: Callable[..., object], *, is_python_callable: bool, is_inlined: bool
) -> Dispatcher:
    """Wrap `function` with `numba.njit`, without reference counting and without unused call wrappers."""
    dispatcher = numba.njit(
        nogil=True,
        error_model="numpy",
        forceinline=is_inlined,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=not is_python_callable,
        _nrt=False,
    )(function)
    _disable_literal_specialization(dispatcher)
    if is_python_callable:  # the others are linked into the cached code of their callers
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def _disable_literal_specialization(dispatcher: Dispatcher) -> None:
    """Stop numba from compiling a callee again for each constant argument value."""
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )


class _CacheLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return str(kernel_cache.CACHE_DIRECTORY / self.get_suitable_cache_subpath(self._py_file))

    def ensure_cache_path(self) -> None:
        with contextlib.suppress(OSError):
            super().ensure_cache_path()

    def get_source_stamp(self) -> bytes:
        return kernel_cache.compute_source_fingerprint(Path(self._py_file))


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_CacheLocator,)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Unlike numba's cache, it reads from a read-only directory and treats an unreadable file as a miss."""

    _impl_class = _CacheImplementation

    def load_overload(self, signature: _Signature, context: _TargetContext) -> _CompileResult | None:
        # The base class calls `context.refresh()`, which imports all of numba's function implementations
        # and takes a quarter of a short command's run time. Loading needs only the numba runtime.
        rtsys.initialize(context)
        with contextlib.suppress(OSError, *_DAMAGED_FILE_ERRORS):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: _Signature, compile_result: _CompileResult) -> None:
        from filelock import FileLock

        # Without the lock, two processes can write different signatures to one data file.
        with contextlib.suppress(OSError), FileLock(kernel_cache.CACHE_DIRECTORY / "lock"):
            try:
                super().save_overload(signature, compile_result)
            except _DAMAGED_FILE_ERRORS:  # from reading the index, which `flush` replaces with an empty one
                self.flush()
                super().save_overload(signature, compile_result)
