"""Arithmetic on sqlglot expressions that is IEEE 754 double precision in every dialect.

No function here copies its operands, so a node may appear several times in a tree that is only printed.
"""

import functools
import math
from collections.abc import Iterable, Sequence

from sqlglot import exp

from covey.errors import Reason
from covey_service.runtime.validation import require

Sql = exp.Expr
_MAX_CHAIN_LENGTH = 64  # operands of one flat sum: databases limit an expression's depth


def to_number(value: float) -> Sql:
    """With an exponent, a literal is a double in DuckDB rather than a decimal."""
    require(math.isfinite(value), f"invalid model: it holds {value}", reason=Reason.INVALID_MODEL)
    text = repr(float(value))
    return exp.Literal(this=text if "e" in text else text.removesuffix(".0") + "e0", is_string=False)


def to_integer(value: int) -> Sql:
    return exp.Literal(this=str(value), is_string=False)


def to_text(text: str) -> Sql:
    return exp.Literal.string(text)


def call_function(name: str, *arguments: Sql) -> Sql:
    """Call a function that has this name in every dialect, without sqlglot's rewriting of its semantics."""
    return exp.Anonymous(this=name, expressions=list(arguments))


def cast_to_double(operand: Sql) -> Sql:
    return exp.Cast(this=operand, to=exp.DataType.build("double"))


def cast_to_text(operand: Sql) -> Sql:
    return exp.Cast(this=operand, to=exp.DataType.build("text"))


def _add_parentheses(operand: Sql) -> Sql:
    return exp.Paren(this=operand) if isinstance(operand, exp.Binary) else operand


def subtract_constant(operand: Sql, value: float) -> Sql:
    if not value:
        return operand
    return (exp.Sub if value > 0 else exp.Add)(this=operand, expression=to_number(abs(value)))


def multiply_terms(left: Sql, right: Sql) -> Sql:
    return exp.Mul(this=_add_parentheses(left), expression=_add_parentheses(right))


def multiply_by_constant(operand: Sql, factor: float) -> Sql:
    return operand if factor == 1 else multiply_terms(operand, to_number(factor))


def divide_terms(numerator: Sql, denominator: Sql) -> Sql:
    return exp.Div(this=_add_parentheses(numerator), expression=_add_parentheses(denominator), typed=True)


def divide_by_constant(operand: Sql, divisor: float) -> Sql:
    return operand if divisor == 1 else divide_terms(operand, to_number(divisor))


def square_term(operand: Sql) -> Sql:
    return call_function("POWER", operand, to_integer(2))


def _chain_operands(operator: type[exp.Binary], operands: Iterable[Sql]) -> Sql:
    """Apply `operator` from left to right, in parenthesized groups if there are many `operands`."""
    terms = list(operands)
    if len(terms) <= _MAX_CHAIN_LENGTH:
        return functools.reduce(lambda left, right: operator(this=left, expression=right), terms)
    groups = (terms[start : start + _MAX_CHAIN_LENGTH] for start in range(0, len(terms), _MAX_CHAIN_LENGTH))
    return _chain_operands(operator, (exp.Paren(this=_chain_operands(operator, group)) for group in groups))


def sum_terms(terms: Iterable[Sql]) -> Sql:
    return _chain_operands(exp.Add, list(terms) or [to_number(0)])


def combine_all(conditions: Iterable[Sql]) -> Sql:
    return _chain_operands(exp.And, list(conditions) or [exp.true()])


def combine_any(conditions: Iterable[Sql]) -> Sql:
    return exp.Paren(this=_chain_operands(exp.Or, list(conditions) or [exp.false()]))


def check_null(operand: Sql) -> Sql:
    return exp.Is(this=_add_parentheses(operand), expression=exp.Null())


def check_membership(operand: Sql, options: Iterable[Sql]) -> Sql:
    return exp.In(this=operand, expressions=list(options))


def negate_condition(condition: Sql) -> Sql:
    return exp.Not(this=exp.Paren(this=condition))


def build_case(branches: Sequence[tuple[Sql, Sql]], default: Sql | None, subject: Sql | None = None) -> Sql:
    """`CASE subject WHEN ... THEN ... ELSE default END`."""
    if not branches:
        return default or exp.Null()
    tests = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(this=subject, ifs=tests, default=default)


def build_indicator(condition: Sql) -> Sql:
    """The integer 1 if `condition` is true, and 0 if it is false or NULL."""
    return build_case([(condition, to_integer(1))], to_integer(0))


def clip_term(operand: Sql, low: float, high: float) -> Sql:
    """Unlike LEAST and GREATEST, this keeps NULL in every dialect."""
    bounds = [
        (operator, bound) for operator, bound in ((exp.LT, low), (exp.GT, high)) if math.isfinite(bound)
    ]
    return build_case(
        [
            (operator(this=operand, expression=to_number(bound)), to_number(bound))
            for operator, bound in bounds
        ],
        operand,
    )
