"""Evaluates `!arith` expressions: a small subset of Python that has no side effects.

There are no variables, so a bare name such as `relu` evaluates to the string "relu". Sizes are
limited, so that an untrusted file cannot exhaust time or memory.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from runner.errors import brief, suggest

MAX_TEXT = 10_000
"""The most characters in an expression, once its references are substituted."""
MAX_ITEMS = 100_000
"""The most characters or list items, nested ones included, in any result."""
MAX_BITS = 1024
"""The most bits in any integer."""

_MATH = "ceil cos exp floor gcd log log10 log2 pow sin sqrt tan tanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (abs, bool, float, int, len, max, min, str, sum)},
    **{f"math.{name}": getattr(math, name) for name in _MATH.split()},
    # Rounding to a vast negative number of digits would build a vast power of ten.
    "round": lambda number, ndigits=None: round(number, ndigits and max(ndigits, -MAX_BITS)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def evaluate(text: str) -> Any:
    """Returns the value of an expression, or raises ValueError to say why it has none."""
    if len(text) > MAX_TEXT:
        raise ValueError(f"it is longer than the limit of {MAX_TEXT:,} characters")
    try:
        return _value(ast.parse(f"({text}\n)" if text.strip() else "", mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"it is no expression ({error.msg})") from None
    except (RecursionError, MemoryError):
        raise ValueError("it nests too deep") from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    except OverflowError:
        raise ValueError("the result is too large") from None
    except (ArithmeticError, TypeError, LookupError) as error:
        raise ValueError(str(error)) from None


def _value(node: ast.expr) -> Any:
    """Evaluates `node`, and checks that the result is plain data within the limits."""
    value = _compute(node)
    if isinstance(value, complex | bytes) or value is ...:
        raise ValueError(f"{brief(value)} is not data that YAML can hold")
    _limit(items=_items(value), bits=value.bit_length() if isinstance(value, int) else 0)
    return value


def _compute(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name() | ast.Attribute():
            return _name(node)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.IfExp(test, body, orelse):
            return _value(body if _value(test) else orelse)
        case ast.BoolOp(op, values):
            return (all if isinstance(op, ast.And) else any)(map(_value, values))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _binary(op, _value(left), _value(right))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            values = [_value(each) for each in (left, *rest)]
            return all(_OPERATORS[type(op)](*values[i : i + 2]) for i, op in enumerate(ops))
        case ast.Subscript(items, ast.Slice(lower, upper, step)):
            return _value(items)[slice(*(end and _value(end) for end in (lower, upper, step)))]
        case ast.Subscript(items, index):
            return _value(items)[_value(index)]
        case ast.Call(function, args, keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _function(_name(function))(*map(_value, args), **named)
    raise ValueError(f"{brief(ast.unparse(node))} is not arithmetic")


def _name(node: ast.expr) -> str:
    """Returns a name such as `math.ceil` as text."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_name(owner)}.{name}"
    raise ValueError(f"{brief(ast.unparse(node))} has no attributes and cannot be called")


def _function(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise ValueError(f"it may not call {name!r}. {suggest(name, FUNCTIONS)}")
    return FUNCTIONS[name]


def _binary(op: ast.operator, left: Any, right: Any) -> Any:
    """Applies `op`, unless merely computing the result would pass a limit."""
    if isinstance(op, ast.Pow) and isinstance(left, int) and isinstance(right, int):
        _limit(bits=(abs(left).bit_length() - 1) * max(right, 0))
    if isinstance(op, ast.Mult):
        for items, times in ((left, right), (right, left)):
            if isinstance(items, str | list) and isinstance(times, int):
                _limit(items=_items(items) * times)
    if isinstance(op, ast.Mod) and isinstance(left, str):
        raise ValueError("% takes numbers; join text with +")
    return _OPERATORS[type(op)](left, right)


def _items(value: Any) -> int:
    """Returns the size of `value` as `MAX_ITEMS` counts it."""
    if isinstance(value, list):
        return sum(max(_items(item), 1) for item in value)
    return len(value) if isinstance(value, str) else 0


def _limit(*, items: int = 0, bits: int = 0) -> None:
    if items > MAX_ITEMS:
        raise ValueError(f"the result passes the limit of {MAX_ITEMS:,} items or characters")
    if bits > MAX_BITS:
        raise ValueError(f"the result passes the limit of {MAX_BITS:,} bits")
