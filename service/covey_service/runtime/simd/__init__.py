"""Explicit SIMD vectors for kernels.

LLVM does not vectorize a floating-point reduction unless fast-math lets it reorder the operations, and does
not keep a tile of accumulators in registers. These intrinsics express both directly. They compile for any
CPU, because LLVM splits a vector that is wider than a register.

A vector holds `VECTOR_BYTES` of an array's dtype, and a strip holds `STRIP_BYTES`. Both support `+ - * /` and
comparisons; masks and integer vectors also support `& | ^ ~`. A scalar operand is broadcast to every lane.
"""

from covey_service.runtime.simd import operators as operators
from covey_service.runtime.simd.lanewise import (
    absolute,
    broadcast_like,
    convert_like,
    count_trailing_zeros,
    extract_lane,
    fma,
    get_lane_indices,
    maximum,
    minimum,
    popcount,
    reduce_max,
    reduce_min,
    reduce_sum,
    reinterpret_bits,
    select_lanes,
    shift_lanes_up,
    sqrt,
    to_bitmask,
)
from covey_service.runtime.simd.memory import (
    compress_store,
    gather_lanes,
    get_lane_count,
    get_vector_lanes,
    load_like,
    load_masked,
    load_scalar,
    load_strip,
    load_vector,
    prefetch_element,
    store_masked,
    store_scalar,
    store_vector,
    zero_strip,
    zero_vector,
)
from covey_service.runtime.simd.vector import STRIP_BYTES, VECTOR_BYTES, Vector

__all__ = [
    "STRIP_BYTES",
    "VECTOR_BYTES",
    "Vector",
    "absolute",
    "broadcast_like",
    "compress_store",
    "convert_like",
    "count_trailing_zeros",
    "extract_lane",
    "fma",
    "gather_lanes",
    "get_lane_count",
    "get_lane_indices",
    "get_vector_lanes",
    "load_like",
    "load_masked",
    "load_scalar",
    "load_strip",
    "load_vector",
    "maximum",
    "minimum",
    "popcount",
    "prefetch_element",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "reinterpret_bits",
    "select_lanes",
    "shift_lanes_up",
    "sqrt",
    "store_masked",
    "store_scalar",
    "store_vector",
    "to_bitmask",
    "zero_strip",
    "zero_vector",
]
