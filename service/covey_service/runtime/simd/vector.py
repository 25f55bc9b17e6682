"""The numba type of a SIMD vector, and the vector widths."""

from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.extending import models, register_model

from covey_service.runtime.simd.codegen import (
    INT32,
    IrBuilder,
    IrValue,
    IrValues,
    NumbaType,
    TargetContext,
    create_shuffle_mask,
)

# Values that exist only inside kernels. Their dtype follows from the argument types at compile time.
Vector: TypeAlias = Any
Scalar: TypeAlias = Any

VECTOR_BYTES = 64
_CPU_FEATURES = (
    binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
# Four strips of accumulators must leave half of the vector registers free.
STRIP_BYTES = 256 if "+avx512f" in _CPU_FEATURES else 64


class VectorType(types.Type):  # type: ignore[misc]
    """`lane_count` scalars of the numba type `dtype`."""

    def __init__(self, dtype: NumbaType, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"vector({dtype}, {lane_count})")

    @classmethod
    def from_byte_count(cls, dtype: NumbaType, byte_count: int) -> "VectorType":
        return cls(dtype, byte_count * 8 // dtype.bitwidth)

    @property
    def mask_type(self) -> "VectorType":
        return VectorType(types.boolean, self.lane_count)

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return isinstance(self.dtype, types.Integer) and self.dtype.signed

    @property
    def llvm_suffix(self) -> str:
        """The type's suffix in the name of an overloaded LLVM intrinsic, such as `v8f64`."""
        return f"v{self.lane_count}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, model_manager: Any, vector: VectorType) -> None:
        element_type = model_manager.lookup(vector.dtype).get_value_type()
        super().__init__(model_manager, vector, ir.VectorType(element_type, vector.lane_count))


register_model(VectorType)(_VectorModel)


def find_vector_type(*operand_types: NumbaType) -> VectorType | None:
    """Return the first of `operand_types` that is a vector type, if any."""
    return next((operand for operand in operand_types if isinstance(operand, VectorType)), None)


def emit_broadcast(
    context: TargetContext, builder: IrBuilder, value: IrValue, value_type: NumbaType, vector: VectorType
) -> IrValue:
    """Convert `value` to the type `vector`: a scalar is cast and broadcast, and a vector must match."""
    if isinstance(value_type, VectorType):
        if value_type != vector:
            raise TypeError(f"operand types differ: {value_type} and {vector}")
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(first_lane, undefined, create_shuffle_mask([0] * vector.lane_count))


def emit_operands(
    context: TargetContext,
    builder: IrBuilder,
    values: IrValues,
    value_types: tuple[NumbaType, ...],
    vector: VectorType,
) -> list[IrValue]:
    """Apply `emit_broadcast` to each of `values`."""
    return [
        emit_broadcast(context, builder, value, value_type, vector)
        for value, value_type in zip(values, value_types)
    ]
