"""Type aliases and helpers for defining numba intrinsics that emit LLVM IR."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba.extending import intrinsic

# Objects of numba and llvmlite that have no type annotations.
TypingContext: TypeAlias = Any
TargetContext: TypeAlias = Any
NumbaType: TypeAlias = Any
Signature: TypeAlias = Any
IrBuilder: TypeAlias = Any
IrType: TypeAlias = Any
IrValue: TypeAlias = Any

IrValues: TypeAlias = Sequence[IrValue]
Lowering: TypeAlias = Callable[[TargetContext, IrBuilder, Signature, IrValues], IrValue | None]
Result = TypeVar("Result")

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Intrinsic(NamedTuple, Generic[Result]):
    """An intrinsic for specific argument types. `Result` is the return type that mypy sees in a kernel."""

    signature: Signature
    lowering: Lowering


def define_intrinsic(definition: Callable[..., Intrinsic[Result]]) -> Callable[..., Result]:
    """Make `definition` callable from kernels.

    numba calls `definition` at compile time with a typing context and then the numba types of the arguments.
    """
    return cast(Callable[..., Result], intrinsic(definition))


def create_shuffle_mask(lane_indices: Sequence[int]) -> IrValue:
    return ir.VectorType(INT32, len(lane_indices))(list(lane_indices))


def emit_llvm_call(builder: IrBuilder, name: str, return_type: IrType, *arguments: IrValue) -> IrValue:
    """Emit a call of the LLVM intrinsic `llvm.<name>`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=function_type), arguments)
