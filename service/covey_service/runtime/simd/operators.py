"""Python's operators on vectors. Importing this module registers them with numba."""

import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from covey_service.runtime.simd.codegen import (
    IrBuilder,
    IrValue,
    IrValues,
    NumbaType,
    Signature,
    TargetContext,
)
from covey_service.runtime.simd.vector import VectorType, emit_operands, find_vector_type

# Takes the builder, the operands' type and the two operands.
BinaryEmitter: TypeAlias = Callable[[IrBuilder, VectorType, IrValue, IrValue], IrValue]
_Instruction: TypeAlias = Callable[[IrBuilder, IrValue, IrValue], IrValue]

# The operator, its in-place form, and the instructions for float and for integer lanes.
_ARITHMETIC_OPERATORS = (
    (operator.add, operator.iadd, ir.IRBuilder.fadd, ir.IRBuilder.add),
    (operator.sub, operator.isub, ir.IRBuilder.fsub, ir.IRBuilder.sub),
    (operator.mul, operator.imul, ir.IRBuilder.fmul, ir.IRBuilder.mul),
    (operator.truediv, operator.itruediv, ir.IRBuilder.fdiv, ir.IRBuilder.fdiv),
    (operator.and_, operator.iand, ir.IRBuilder.and_, ir.IRBuilder.and_),
    (operator.or_, operator.ior, ir.IRBuilder.or_, ir.IRBuilder.or_),
    (operator.xor, operator.ixor, ir.IRBuilder.xor, ir.IRBuilder.xor),
    (operator.lshift, operator.ilshift, ir.IRBuilder.shl, ir.IRBuilder.shl),
    (operator.rshift, operator.irshift, ir.IRBuilder.lshr, ir.IRBuilder.lshr),  # logical, even if signed
)
_COMPARISON_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def emit_comparison(
    symbol: str, builder: IrBuilder, vector: VectorType, left: IrValue, right: IrValue
) -> IrValue:
    """Emit the mask `left <symbol> right`. As in Python, only != is true for NaN."""
    if vector.is_float:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
    return (builder.icmp_signed if vector.is_signed else builder.icmp_unsigned)(symbol, left, right)


def create_arithmetic_emitter(
    float_instruction: _Instruction, integer_instruction: _Instruction
) -> BinaryEmitter:
    def emit_arithmetic(builder: IrBuilder, vector: VectorType, left: IrValue, right: IrValue) -> IrValue:
        return (float_instruction if vector.is_float else integer_instruction)(builder, left, right)

    return emit_arithmetic


def _register_binary_operator(
    function: Callable[..., object], emitter: BinaryEmitter, *, returns_mask: bool
) -> None:
    def infer_return_type(left: NumbaType, right: NumbaType) -> VectorType | None:
        vector = find_vector_type(left, right)
        return vector.mask_type if vector is not None and returns_mask else vector

    def emit_ir(
        context: TargetContext, builder: IrBuilder, signature: Signature, arguments: IrValues
    ) -> IrValue:
        vector = find_vector_type(*signature.args)
        assert vector is not None
        return emitter(builder, vector, *emit_operands(context, builder, arguments, signature.args, vector))

    type_callable(function)(lambda _: infer_return_type)
    for operand_types in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operand_types)(emit_ir)


def _register_operators() -> None:
    for function, in_place_function, float_instruction, integer_instruction in _ARITHMETIC_OPERATORS:
        emitter = create_arithmetic_emitter(float_instruction, integer_instruction)
        _register_binary_operator(function, emitter, returns_mask=False)
        _register_binary_operator(in_place_function, emitter, returns_mask=False)
    for symbol, comparison in _COMPARISON_OPERATORS.items():
        _register_binary_operator(comparison, partial(emit_comparison, symbol), returns_mask=True)
    type_callable(operator.invert)(lambda _: lambda operand: find_vector_type(operand))
    lower_builtin(operator.invert, VectorType)(lambda _, builder, __, arguments: builder.not_(arguments[0]))


_register_operators()
