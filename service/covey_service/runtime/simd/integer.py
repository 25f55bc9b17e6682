"""Dot products and saturating arithmetic on 16-bit integers.

The dot products use vectors of exactly one register, so that a tile of eight accumulators does not spill.
"""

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
    create_shuffle_mask,
    define_intrinsic,
    emit_llvm_call,
)
from covey_service.runtime.simd.memory import emit_element_pointer
from covey_service.runtime.simd.vector import STRIP_BYTES, Vector, VectorType

INT16_LANES = max(32, STRIP_BYTES // 4) // 2
_OPERAND = VectorType(types.int16, INT16_LANES)
_ACCUMULATOR = VectorType(types.int32, INT16_LANES // 2)


def _emit_shuffled_sum(
    builder: IrBuilder, left: IrValue, right: IrValue, lane_indices: list[int], distance: int
) -> IrValue:
    """Emit the sum of lanes i and i + `distance` of the concatenated operands, for i in `lane_indices`."""
    first, second = (
        builder.shuffle_vector(left, right, create_shuffle_mask([lane + offset for lane in lane_indices]))
        for offset in (0, distance)
    )
    return builder.add(first, second)


@define_intrinsic
def zero_accumulator(_: TypingContext) -> Intrinsic[Vector]:
    return Intrinsic(_ACCUMULATOR(), lambda context, *_: context.get_value_type(_ACCUMULATOR)(None))


@define_intrinsic
def load_int16(_: TypingContext, array: NumbaType, index: NumbaType) -> Intrinsic[Vector]:
    """Load `INT16_LANES` elements of an int16 array."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        return builder.load(emit_element_pointer(context, builder, array, arguments, _OPERAND), align=1)

    return Intrinsic(_OPERAND(array, types.intp), emit_ir)


@define_intrinsic
def multiply_add_pairs(
    _: TypingContext, left: VectorType, right: VectorType, accumulator: VectorType
) -> Intrinsic[Vector]:
    """Add the products of lanes 2i and 2i + 1 of two int16 vectors to lane i of `accumulator`.

    LLVM selects `pmaddwd` for this pattern on x86, or `vpdpwssd` with VNNI.
    """

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        wide_type = context.get_value_type(VectorType(types.int32, INT16_LANES))
        products = builder.mul(builder.sext(arguments[0], wide_type), builder.sext(arguments[1], wide_type))
        pair_sums = _emit_shuffled_sum(builder, products, products, list(range(0, INT16_LANES, 2)), 1)
        return builder.add(arguments[2], pair_sums)

    return Intrinsic(_ACCUMULATOR(_OPERAND, _OPERAND, _ACCUMULATOR), emit_ir)


@define_intrinsic
def reduce_four_sums(_: TypingContext, accumulators: NumbaType) -> Intrinsic[Vector]:
    """Return the sum of each of a tuple of four accumulators, as a vector of four lanes."""
    lane_count = _ACCUMULATOR.lane_count

    def interleave_lanes(pattern: tuple[int, ...]) -> list[int]:
        """Repeat `pattern` for every 128 bits, since shuffles within them are the cheapest."""
        return [start + lane for start in range(0, lane_count, 4) for lane in pattern]

    def emit_ir(_: TargetContext, builder: IrBuilder, __: Signature, arguments: IrValues) -> IrValue:
        values = [builder.extract_value(arguments[0], index) for index in range(4)]
        pair_lanes = interleave_lanes((0, lane_count, 1, lane_count + 1))
        low = _emit_shuffled_sum(builder, values[0], values[1], pair_lanes, 2)
        high = _emit_shuffled_sum(builder, values[2], values[3], pair_lanes, 2)
        sums = _emit_shuffled_sum(builder, low, high, interleave_lanes((0, 1, lane_count, lane_count + 1)), 2)
        while (half_count := sums.type.count // 2) >= 4:
            sums = _emit_shuffled_sum(builder, sums, sums, list(range(half_count)), half_count)
        return sums

    return Intrinsic(VectorType(types.int32, 4)(accumulators), emit_ir)


@define_intrinsic
def subtract_saturating(_: TypingContext, left: VectorType, right: VectorType) -> Intrinsic[Vector]:
    """Return `max(left - right, 0)` for unsigned lanes."""

    def emit_ir(_: TargetContext, builder: IrBuilder, __: Signature, arguments: IrValues) -> IrValue:
        return emit_llvm_call(builder, f"usub.sat.{left.llvm_suffix}", arguments[0].type, *arguments)

    return Intrinsic(left(left, right), emit_ir)
