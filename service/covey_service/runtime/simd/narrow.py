"""Vectors of four lanes, for kernels in which a wider vector would mostly hold a short row's padding."""

from covey_service.runtime.simd.codegen import Intrinsic, NumbaType, TypingContext, define_intrinsic
from covey_service.runtime.simd.memory import define_masked_load
from covey_service.runtime.simd.vector import Vector, VectorType

NARROW_LANES = 4


@define_intrinsic
def load_narrow_masked(
    _: TypingContext, array: NumbaType, index: NumbaType, count: NumbaType
) -> Intrinsic[Vector]:
    """Like `load_masked`, into `NARROW_LANES` lanes."""
    return define_masked_load(VectorType(array.dtype, NARROW_LANES), array)
