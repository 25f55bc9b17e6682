"""The lanewise exponential of a float64 vector."""

import math

from covey_service.runtime import simd
from covey_service.runtime.jit import inline_kernel

_MIN_ARGUMENT = -708.0  # below this the result would be subnormal
# ln 2 = _LN2_HIGH + _LN2_LOW. The first has 24 significant bits, so its product with any exponent is exact.
_LN2_HIGH = 11_629_080 / 2**24
_LN2_LOW = -1.904654299957768e-09
# Adding this rounds a value to an integer n, and leaves n plus the exponent bias in the low mantissa bits.
_ROUNDING_OFFSET = 1.5 * 2**52 + 1023
_MANTISSA_BITS = 52
_LOG2_E = 1 / math.log(2)
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(degree) for degree in range(13, -1, -1))


@inline_kernel
def exp(arguments: simd.Vector) -> simd.Vector:
    """Return e^x within 1 ulp for `arguments` x in [-708, 709], and 0 below that range.

    e^x = 2^n e^r with |r| <= ln(2) / 2, where 14 terms of the Taylor series are accurate to rounding error.
    """
    clamped = simd.maximum(arguments, _MIN_ARGUMENT)
    biased_exponent = simd.fma(clamped, _LOG2_E, _ROUNDING_OFFSET)
    exponent = biased_exponent - _ROUNDING_OFFSET
    remainder = simd.fma(exponent, -_LN2_LOW, simd.fma(exponent, -_LN2_HIGH, clamped))
    polynomial = simd.broadcast_like(remainder, _TAYLOR_COEFFICIENTS[0])
    for term in range(1, len(_TAYLOR_COEFFICIENTS)):
        polynomial = simd.fma(polynomial, remainder, _TAYLOR_COEFFICIENTS[term])
    power_of_two = simd.reinterpret_bits(simd.reinterpret_bits(biased_exponent) << _MANTISSA_BITS)
    return simd.select_lanes(arguments < _MIN_ARGUMENT, 0.0, polynomial * power_of_two)
