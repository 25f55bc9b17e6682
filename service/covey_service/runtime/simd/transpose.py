"""Loads and transposition of blocks that are eight elements wide for every dtype."""

from numba import types

from covey_service.runtime.simd.codegen import (
    Intrinsic,
    IrBuilder,
    IrValues,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
    create_shuffle_mask,
    define_intrinsic,
)
from covey_service.runtime.simd.memory import define_masked_load, emit_element_pointer
from covey_service.runtime.simd.vector import (
    Vector,
    VectorType,
)

BLOCK_LANES = 8
_HALF_BLOCK = BLOCK_LANES // 2


@define_intrinsic
def load_block_row(
    _: TypingContext, array: NumbaType, index: NumbaType, count: NumbaType
) -> Intrinsic[Vector]:
    """Load at most `count` elements into eight zero-padded lanes, without reading past them."""
    return define_masked_load(VectorType(array.dtype, BLOCK_LANES), array)


@define_intrinsic
def transpose_blocks(
    _: TypingContext, array: NumbaType, index: NumbaType, stride: NumbaType
) -> Intrinsic[None]:
    """Transpose in place two adjacent 8 x 8 blocks that start at `index`, with a row stride of `stride`."""
    vector = VectorType(array.dtype, 2 * BLOCK_LANES)
    # Three rounds of interleaving row i with row i + 4 transpose an 8 x 8 block.
    interleave_masks = [
        create_shuffle_mask(
            [
                block_offset + half_offset + lane + operand_offset
                for block_offset in (0, BLOCK_LANES)
                for lane in range(_HALF_BLOCK)
                for operand_offset in (0, vector.lane_count)
            ]
        )
        for half_offset in (0, _HALF_BLOCK)
    ]

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        array_value, start, row_stride = arguments
        offsets = [
            builder.add(start, builder.mul(row_stride, row_stride.type(row))) for row in range(BLOCK_LANES)
        ]
        pointers = [
            emit_element_pointer(context, builder, array, (array_value, offset), vector) for offset in offsets
        ]
        rows = [builder.load(pointer, align=1) for pointer in pointers]
        for _round in range(3):
            rows = [
                builder.shuffle_vector(rows[row], rows[row + _HALF_BLOCK], mask)
                for row in range(_HALF_BLOCK)
                for mask in interleave_masks
            ]
        for row_value, pointer in zip(rows, pointers):
            builder.store(row_value, pointer, align=1)

    return Intrinsic(types.void(array, types.intp, types.intp), emit_ir)
