"""Loads and stores on C-contiguous arrays.

An `index` is an element offset into the flattened array, with no bounds check or negative-index wraparound.
"""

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
    define_intrinsic,
    emit_llvm_call,
)
from covey_service.runtime.simd.vector import (
    STRIP_BYTES,
    VECTOR_BYTES,
    Scalar,
    Vector,
    VectorType,
    emit_broadcast,
)

_BYTE_ALIGNMENT = INT32(1)


def _emit_data_pointer(
    context: TargetContext, builder: IrBuilder, array: NumbaType, value: IrValue
) -> IrValue:
    if array.layout != "C":
        raise TypeError(f"SIMD memory access requires a C-contiguous array, not {array}")
    return context.make_array(array)(context, builder, value).data


def emit_element_pointer(
    context: TargetContext, builder: IrBuilder, array: NumbaType, arguments: IrValues, pointee: NumbaType
) -> IrValue:
    """Emit the address of element `arguments[1]` of the array `arguments[0]`, as a pointer to `pointee`."""
    pointer = builder.gep(_emit_data_pointer(context, builder, array, arguments[0]), [arguments[1]])
    return builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


def _emit_prefix_mask(
    context: TargetContext, builder: IrBuilder, vector: VectorType, count: IrValue
) -> IrValue:
    """Emit a mask in which the first `count` lanes are set."""
    limit = emit_broadcast(context, builder, count, types.intp, VectorType(types.int32, vector.lane_count))
    return builder.icmp_signed("<", limit.type(list(range(vector.lane_count))), limit)


def _define_constant(result: NumbaType, argument: NumbaType, value: int | None) -> Intrinsic[Scalar | Vector]:
    """Define a function of `argument` that returns `value`. None is LLVM's `zeroinitializer`."""
    return Intrinsic(result(argument), lambda context, *_: context.get_value_type(result)(value))


def _define_load(result: NumbaType, array: NumbaType, *extra_types: NumbaType) -> Intrinsic[Scalar | Vector]:
    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        return builder.load(emit_element_pointer(context, builder, array, arguments, result), align=1)

    return Intrinsic(result(array, types.intp, *extra_types), emit_ir)


def define_masked_load(vector: VectorType, array: NumbaType) -> Intrinsic[Vector]:
    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        ir_type = context.get_value_type(vector)
        pointer = emit_element_pointer(context, builder, array, arguments, vector)
        mask = _emit_prefix_mask(context, builder, vector, arguments[2])
        name = f"masked.load.{vector.llvm_suffix}.p0"
        return emit_llvm_call(builder, name, ir_type, pointer, _BYTE_ALIGNMENT, mask, ir_type(None))

    return Intrinsic(vector(array, types.intp, types.intp), emit_ir)


def _create_store_signature(array: NumbaType, vector: VectorType, *extra_types: NumbaType) -> Signature:
    if array.dtype != vector.dtype:
        raise TypeError(f"cannot store {vector} in {array}: convert it with convert_like first")
    return types.void(array, types.intp, vector, *extra_types)


@define_intrinsic
def get_vector_lanes(_: TypingContext, array: NumbaType) -> Intrinsic[int]:
    """Return the lane count of a vector of the dtype of `array`, as a compile-time constant."""
    return _define_constant(
        types.intp, array, VectorType.from_byte_count(array.dtype, VECTOR_BYTES).lane_count
    )


@define_intrinsic
def get_lane_count(_: TypingContext, vector: VectorType) -> Intrinsic[int]:
    """Return the lane count of a vector or strip, as a compile-time constant."""
    return _define_constant(types.intp, vector, vector.lane_count)


@define_intrinsic
def zero_vector(_: TypingContext, array: NumbaType) -> Intrinsic[Vector]:
    return _define_constant(VectorType.from_byte_count(array.dtype, VECTOR_BYTES), array, None)


@define_intrinsic
def zero_strip(_: TypingContext, array: NumbaType) -> Intrinsic[Vector]:
    return _define_constant(VectorType.from_byte_count(array.dtype, STRIP_BYTES), array, None)


@define_intrinsic
def load_scalar(_: TypingContext, array: NumbaType, index: NumbaType) -> Intrinsic[Scalar]:
    """Load one element, without the negative-index check of `array[index]`."""
    return _define_load(array.dtype, array)


@define_intrinsic
def load_vector(_: TypingContext, array: NumbaType, index: NumbaType) -> Intrinsic[Vector]:
    return _define_load(VectorType.from_byte_count(array.dtype, VECTOR_BYTES), array)


@define_intrinsic
def load_strip(_: TypingContext, array: NumbaType, index: NumbaType) -> Intrinsic[Vector]:
    return _define_load(VectorType.from_byte_count(array.dtype, STRIP_BYTES), array)


@define_intrinsic
def load_like(
    _: TypingContext, array: NumbaType, index: NumbaType, prototype: VectorType
) -> Intrinsic[Vector]:
    """Load as many elements as `prototype` has lanes."""
    return _define_load(VectorType(array.dtype, prototype.lane_count), array, prototype)


@define_intrinsic
def load_masked(_: TypingContext, array: NumbaType, index: NumbaType, count: NumbaType) -> Intrinsic[Vector]:
    """Load at most `count` elements into a zero-padded vector, without reading past them."""
    return define_masked_load(VectorType.from_byte_count(array.dtype, VECTOR_BYTES), array)


@define_intrinsic
def gather_lanes(_: TypingContext, array: NumbaType, indices: VectorType) -> Intrinsic[Vector]:
    """Load the element at each lane of the int64 vector `indices`."""
    lane_count = indices.lane_count
    result = VectorType(array.dtype, lane_count)

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> IrValue:
        data_pointer = _emit_data_pointer(context, builder, array, arguments[0])
        base = emit_broadcast(context, builder, builder.ptrtoint(data_pointer, INT64), types.int64, indices)
        byte_offsets = builder.mul(arguments[1], base.type([array.dtype.bitwidth // 8] * lane_count))
        pointers = builder.inttoptr(
            builder.add(base, byte_offsets), ir.VectorType(data_pointer.type, lane_count)
        )
        full_mask = context.get_value_type(result.mask_type)([1] * lane_count)
        ir_type = context.get_value_type(result)
        name = f"masked.gather.{result.llvm_suffix}.v{lane_count}p0"
        return emit_llvm_call(builder, name, ir_type, pointers, _BYTE_ALIGNMENT, full_mask, ir_type(None))

    return Intrinsic(result(array, indices), emit_ir)


@define_intrinsic
def store_scalar(_: TypingContext, array: NumbaType, index: NumbaType, value: NumbaType) -> Intrinsic[None]:
    """Store `value` cast to the dtype of `array`, without the negative-index check of `array[index]`."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        builder.store(arguments[2], emit_element_pointer(context, builder, array, arguments, array.dtype))

    return Intrinsic(types.void(array, types.intp, array.dtype), emit_ir)


@define_intrinsic
def store_vector(_: TypingContext, array: NumbaType, index: NumbaType, vector: VectorType) -> Intrinsic[None]:
    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        builder.store(arguments[2], emit_element_pointer(context, builder, array, arguments, vector), align=1)

    return Intrinsic(_create_store_signature(array, vector), emit_ir)


@define_intrinsic
def store_masked(
    _: TypingContext, array: NumbaType, index: NumbaType, vector: VectorType, count: NumbaType
) -> Intrinsic[None]:
    """Store at most the first `count` lanes of `vector`."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        pointer = emit_element_pointer(context, builder, array, arguments, vector)
        mask = _emit_prefix_mask(context, builder, vector, arguments[3])
        name = f"masked.store.{vector.llvm_suffix}.p0"
        emit_llvm_call(builder, name, ir.VoidType(), arguments[2], pointer, _BYTE_ALIGNMENT, mask)

    return Intrinsic(_create_store_signature(array, vector, types.intp), emit_ir)


@define_intrinsic
def compress_store(
    _: TypingContext, array: NumbaType, index: NumbaType, vector: VectorType, mask: VectorType
) -> Intrinsic[None]:
    """Store the lanes of `vector` where `mask` is set, contiguously from `index`."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        pointer = emit_element_pointer(context, builder, array, arguments, vector.dtype)
        name = f"masked.compressstore.{vector.llvm_suffix}"
        emit_llvm_call(builder, name, ir.VoidType(), arguments[2], pointer, arguments[3])

    return Intrinsic(_create_store_signature(array, vector, mask), emit_ir)


@define_intrinsic
def prefetch_element(_: TypingContext, array: NumbaType, index: NumbaType) -> Intrinsic[None]:
    """Prefetch the cache line of an element. An out-of-bounds `index` is safe."""

    def emit_ir(context: TargetContext, builder: IrBuilder, _: Signature, arguments: IrValues) -> None:
        pointer = emit_element_pointer(context, builder, array, arguments, types.int8)
        read_access, max_locality, data_cache = INT32(0), INT32(3), INT32(1)
        emit_llvm_call(builder, "prefetch.p0", ir.VoidType(), pointer, read_access, max_locality, data_cache)

    return Intrinsic(types.void(array, types.intp), emit_ir)
