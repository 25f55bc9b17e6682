"""The instruction set that each side runs with. A ratio is fair only if they are equal."""

import threadpoolctl

_OPENBLAS_KERNELS = {
    "AVX-512": ("skylakex", "cooperlake", "sapphirerapids"),
    "AVX2": ("haswell", "zen"),
}


def get_covey_instruction_set():
    """Return the widest x86 instruction set that numba compiles for, or "other"."""
    from llvmlite import binding
    from numba import config

    features = (
        binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    )
    return "AVX-512" if "+avx512f" in features else "AVX2" if "+avx2" in features else "other"


def get_blas_kernels():
    """Return the kernel name of each OpenBLAS in this process. MKL and oneDAL do not report theirs."""
    libraries = threadpoolctl.threadpool_info()
    return tuple(
        sorted({entry["architecture"] for entry in libraries if entry["internal_api"] == "openblas"})
    )


def get_kernel_instruction_set(kernel_name):
    return next(
        (name for name, kernels in _OPENBLAS_KERNELS.items() if kernel_name.lower() in kernels), "other"
    )


def describe_kernels(kernel_names):
    return ", ".join(f"{get_kernel_instruction_set(name)} ({name})" for name in kernel_names) or "no OpenBLAS"


def find_mismatched_kernels(kernel_names):
    instruction_set = get_covey_instruction_set()
    return [name for name in kernel_names if get_kernel_instruction_set(name) != instruction_set]
