"""JIT compilation, SIMD, the thread pool, cancellation and resource limits.

No other package imports numba or llvmlite. numba's private interfaces are used only in `numba_internals`.
"""
