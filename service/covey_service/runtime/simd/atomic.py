"""Atomic compare-and-swap for kernels."""

from numba import types

from covey_service.runtime.simd.codegen import (
    Intrinsic,
    IrBuilder,
    IrValue,
    IrValues,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
    define_intrinsic,
)
from covey_service.runtime.simd.memory import emit_element_pointer


@define_intrinsic
def compare_and_swap(
    _: TypingContext, array: NumbaType, index: NumbaType, expected: NumbaType, value: NumbaType
) -> Intrinsic[bool]:
    """Atomically set the integer `array[index]` to `value` if it equals `expected`. Return whether it did."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        pointer = emit_element_pointer(context, builder, array, arguments, array.dtype)
        return builder.extract_value(builder.cmpxchg(pointer, arguments[2], arguments[3], "seq_cst"), 1)

    return Intrinsic(types.boolean(array, types.intp, array.dtype, array.dtype), emit_ir)
