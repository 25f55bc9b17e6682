"""Lanewise functions, horizontal reductions, conversions and bit operations."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from covey_service.runtime.simd.codegen import (
    INT32,
    INT64,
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
from covey_service.runtime.simd.operators import BinaryEmitter, create_arithmetic_emitter, emit_comparison
from covey_service.runtime.simd.vector import (
    Scalar,
    Vector,
    VectorType,
    emit_operands,
    find_vector_type,
)

_SAME_WIDTH_TYPES = {
    types.float32: types.int32,
    types.float64: types.int64,
    types.int32: types.float32,
    types.int64: types.float64,
    types.uint32: types.float32,
    types.uint64: types.float64,
}


def _define_lanewise(emitter: Callable[..., IrValue], *operand_types: NumbaType) -> Intrinsic[Vector]:
    """Define `emitter(builder, vector_type, *operands)`, with scalar operands broadcast to every lane."""
    vector = find_vector_type(*operand_types)
    assert vector is not None

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        return emitter(builder, vector, *emit_operands(context, builder, arguments, operand_types, vector))

    return Intrinsic(vector(*operand_types), emit_ir)


def _define_llvm_function(name: str, *operand_types: NumbaType) -> Intrinsic[Vector]:
    def emit_call(builder: IrBuilder, vector: VectorType, *operands: IrValue) -> IrValue:
        return emit_llvm_call(builder, f"{name}.{vector.llvm_suffix}", operands[0].type, *operands)

    return _define_lanewise(emit_call, *operand_types)


def _define_reduction(emitter: BinaryEmitter, vector: VectorType) -> Intrinsic[Scalar]:
    """Combine the lower half of the lanes with the upper half until one remains, so the order is fixed."""

    def emit_ir(_: TargetContext, builder: IrBuilder, __: Signature, arguments: IrValues) -> IrValue:
        value, lane_count = arguments[0], vector.lane_count
        while lane_count := lane_count // 2:
            lower_half, upper_half = (
                builder.shuffle_vector(value, value, create_shuffle_mask(range(start, start + lane_count)))
                for start in (0, lane_count)
            )
            value = emitter(builder, vector, lower_half, upper_half)
        return builder.extract_element(value, INT32(0))

    return Intrinsic(vector.dtype(vector), emit_ir)


def _emit_minimum(builder: IrBuilder, vector: VectorType, left: IrValue, right: IrValue) -> IrValue:
    return builder.select(emit_comparison("<", builder, vector, left, right), left, right)


def _emit_maximum(builder: IrBuilder, vector: VectorType, left: IrValue, right: IrValue) -> IrValue:
    return builder.select(emit_comparison(">", builder, vector, left, right), left, right)


@define_intrinsic
def fma(_: TypingContext, left: NumbaType, right: NumbaType, addend: NumbaType) -> Intrinsic[Vector]:
    """Return `left * right + addend`, with a single rounding if the CPU has fused multiply-add."""
    return _define_llvm_function("fmuladd", left, right, addend)


@define_intrinsic
def sqrt(_: TypingContext, vector: VectorType) -> Intrinsic[Vector]:
    return _define_llvm_function("sqrt", vector)


@define_intrinsic
def absolute(_: TypingContext, vector: VectorType) -> Intrinsic[Vector]:
    return _define_llvm_function("fabs", vector)


@define_intrinsic
def minimum(_: TypingContext, left: NumbaType, right: NumbaType) -> Intrinsic[Vector]:
    """Return the lanewise minimum, or `right` where either is NaN."""
    return _define_lanewise(_emit_minimum, left, right)


@define_intrinsic
def maximum(_: TypingContext, left: NumbaType, right: NumbaType) -> Intrinsic[Vector]:
    """Return the lanewise maximum, or `right` where either is NaN."""
    return _define_lanewise(_emit_maximum, left, right)


@define_intrinsic
def broadcast_like(_: TypingContext, prototype: VectorType, scalar: NumbaType) -> Intrinsic[Vector]:
    """Return a vector of the type of `prototype` with `scalar` in every lane."""
    return _define_lanewise(lambda _builder, _vector, _prototype, broadcast: broadcast, prototype, scalar)


@define_intrinsic
def get_lane_indices(_: TypingContext, prototype: VectorType) -> Intrinsic[Vector]:
    """Return 0, 1, 2, ... in a vector of the type of `prototype`."""
    return _define_lanewise(lambda _, vector, value: value.type(list(range(vector.lane_count))), prototype)


@define_intrinsic
def reduce_sum(_: TypingContext, vector: VectorType) -> Intrinsic[Scalar]:
    return _define_reduction(create_arithmetic_emitter(ir.IRBuilder.fadd, ir.IRBuilder.add), vector)


@define_intrinsic
def reduce_min(_: TypingContext, vector: VectorType) -> Intrinsic[Scalar]:
    return _define_reduction(_emit_minimum, vector)


@define_intrinsic
def reduce_max(_: TypingContext, vector: VectorType) -> Intrinsic[Scalar]:
    return _define_reduction(_emit_maximum, vector)


@define_intrinsic
def extract_lane(_: TypingContext, vector: VectorType, index: NumbaType) -> Intrinsic[Scalar]:
    return Intrinsic(
        vector.dtype(vector, types.intp),
        lambda _, builder, __, arguments: builder.extract_element(*arguments),
    )


@define_intrinsic
def select_lanes(
    _: TypingContext, mask: VectorType, if_true: NumbaType, if_false: NumbaType
) -> Intrinsic[Vector]:
    """Return `if_true` where `mask` is set and `if_false` elsewhere. One of the two may be a scalar."""
    vector = find_vector_type(if_true, if_false)
    assert vector is not None

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        operands = emit_operands(context, builder, arguments[1:], (if_true, if_false), vector)
        return builder.select(arguments[0], *operands)

    return Intrinsic(vector(mask, if_true, if_false), emit_ir)


@define_intrinsic
def convert_like(_: TypingContext, vector: VectorType, prototype: NumbaType) -> Intrinsic[Vector]:
    """Convert each lane to the dtype of `prototype`, an array or a vector. Floats truncate to integers."""
    result = VectorType(prototype.dtype, vector.lane_count)
    is_widening = prototype.dtype.bitwidth > vector.dtype.bitwidth

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        if vector.is_float and result.is_float:
            instruction = builder.fpext if is_widening else builder.fptrunc
        elif vector.is_float:
            instruction = builder.fptosi
        elif result.is_float:
            instruction = builder.sitofp if vector.is_signed else builder.uitofp
        elif is_widening:
            instruction = builder.sext if vector.is_signed else builder.zext
        else:
            instruction = builder.trunc
        return instruction(arguments[0], context.get_value_type(result))

    return Intrinsic(result(vector, prototype), emit_ir)


@define_intrinsic
def reinterpret_bits(_: TypingContext, vector: VectorType) -> Intrinsic[Vector]:
    """Bitcast float lanes to signed integers of the same width, or integer lanes to floats."""
    result = VectorType(_SAME_WIDTH_TYPES[vector.dtype], vector.lane_count)

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return Intrinsic(result(vector), emit_ir)


@define_intrinsic
def to_bitmask(_: TypingContext, mask: VectorType) -> Intrinsic[Scalar]:
    """Return `mask` as an int64, with lane 0 in the least significant bit."""

    def emit_ir(_: TargetContext, builder: IrBuilder, __: Signature, arguments: IrValues) -> IrValue:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lane_count)), INT64)

    return Intrinsic(types.int64(mask), emit_ir)


@define_intrinsic
def popcount(_: TypingContext, bits: NumbaType) -> Intrinsic[Scalar | Vector]:
    """Count the set bits of a 64-bit integer, or of each lane of a vector."""
    if isinstance(bits, VectorType):
        return _define_llvm_function("ctpop", bits)
    return Intrinsic(types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0]))


@define_intrinsic
def count_trailing_zeros(_: TypingContext, bits: NumbaType) -> Intrinsic[int]:
    """Return the index of the lowest set bit of a 64-bit integer, or 64 if it is 0."""
    return Intrinsic(
        types.int64(types.int64),
        lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(0)),
    )


@define_intrinsic
def shift_lanes_up(_: TypingContext, vector: VectorType) -> Intrinsic[Vector]:
    """Move lane i to lane i + 1, and set lane 0 to 0."""

    def emit_ir(_: TargetContext, builder: IrBuilder, __: Signature, arguments: IrValues) -> IrValue:
        shuffle_mask = create_shuffle_mask([vector.lane_count, *range(vector.lane_count - 1)])
        return builder.shuffle_vector(arguments[0], arguments[0].type(None), shuffle_mask)

    return Intrinsic(vector(vector), emit_ir)
