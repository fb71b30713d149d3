"""The operations of TTIR that only compute. Its integers have no sign, and are kept as signed."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from workbench.interpreter.ir import Operation

Function = Callable[..., Any]


def unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def _signed(x: Any) -> Any:
    return -x.astype(np.int8) if x.dtype == bool else x


def as_unsigned(function: Function) -> Function:
    return lambda a, b: function(unsigned(a), unsigned(b)).view(a.dtype)


def _divided(a: Any, b: Any) -> Any:
    """Towards zero."""
    return (a - np.fmod(a, b)) // b


def _high_half(a: Any, b: Any) -> Any:
    product = np.asarray(unsigned(a), object) * np.asarray(unsigned(b), object)
    return np.asarray(product >> (8 * a.itemsize)).astype(unsigned(a).dtype).view(a.dtype)


def _each(function: Callable[[float], float]) -> Function:
    def safely(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.inf

    return np.vectorize(safely, otypes=[float])


_ELEMENTWISE: dict[str, Function] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "precise_divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "addi": lambda a, b: a ^ b if a.dtype == bool else a + b,
    "subi": lambda a, b: a ^ b if a.dtype == bool else a - b,
    "muli": np.multiply,
    "divsi": _divided,
    "divui": as_unsigned(np.floor_divide),
    "remsi": np.fmod,
    "remui": as_unsigned(np.remainder),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": as_unsigned(np.right_shift),
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "maxui": as_unsigned(np.maximum),
    "minui": as_unsigned(np.minimum),
    "mulhiui": _high_half,
    "absf": np.abs,
    "absi": np.abs,
    "precise_sqrt": np.sqrt,
    "join": lambda a, b: np.stack([a, b], -1),
    "split": lambda x: (x[..., 0], x[..., 1]),
    "cat": lambda a, b: np.concatenate([a, b]),
    "unsplat": lambda x: x.reshape(())[()],
}
#: By the name in `math` or libdevice, with any `f` dropped. They are computed in float64.
_MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sqrt", "cbrt", "hypot", "fmod", "fabs")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "copysign", "abs")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "signbit", "fmax", "fmin")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _each(getattr(math, name)) for name in ("erf", "erfc", "lgamma")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("nearbyint", "llrint", "float2int_rn"), np.rint),
    **dict.fromkeys(("divide", "div_rn"), np.divide),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    **dict.fromkeys(("round", "llround"), lambda x: np.trunc(x + np.copysign(0.5, x))),
    **dict.fromkeys(("rsqrt", "rsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda a, b, c: a * b + c),
    "isnand": np.isnan,
    "isinfd": np.isinf,
    "atan2": np.arctan2,
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "sqrt_rn": np.sqrt,
    "rcp_rn": np.reciprocal,
    "exp10": lambda x: 10**x,
    "ldexp": lambda x, n: x * 2**n,
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "tgamma": _each(math.gamma),
    "normcdf": _each(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
}
_ORDERS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def function_of(operation: Operation) -> Function | None:
    """From its operands to its result, or to a tuple if there are several."""
    dialect, _, name = operation.name.partition(".")
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name]
    if dialect == "math" or name == "extern_elementwise":
        return _mathematical(operation.attribute("symbol", name), operation.types[0].dtype)
    if name in ("cmpi", "cmpf"):
        return _comparison(
            name,
            operation.text.split()[0].rstrip(","),
            is_boolean=bool(re.search(r"[ x]i1\b", operation.text)),
        )
    if not operation.types:
        return None
    shape, dtype, _ = operation.types[0]
    match name:
        case "constant" | "make_range" | "poison":
            value = _constant(operation, shape, dtype)
            return lambda: value
        case "splat" | "broadcast":
            return functools.partial(_spread, shape)
        case "reshape" | "expand_dims":
            return lambda x: x.reshape(shape)
        case "trans":
            order = list(map(int, re.findall(r" (\d+)", operation.attribute("order"))))
            return lambda x: x.transpose(order)
        case "select":
            return np.where
        case "bitcast":
            return lambda x: x.view(dtype)
        case "extf" | "truncf":
            return lambda x: x.astype(dtype)
        case "trunci":
            return lambda x: (x & 1 if dtype.kind == "b" else x).astype(dtype)
        case "extsi" | "sitofp":
            return lambda x: _signed(x).astype(dtype)
        case "extui" | "uitofp":
            return lambda x: unsigned(x).astype(dtype)
        case "fptosi" | "fptoui":
            return _to_integer(dtype, np.dtype(f"{name[4].replace('s', 'i')}{dtype.itemsize}"))
        case "fp_to_fp":
            return _to_float(dtype, towards_zero=operation.attribute("rounding") == "rtz")
        case "clampf":
            if operation.attribute("propagateNan") == "all":
                return lambda x, low, high: np.minimum(np.maximum(x, low), high)
            return lambda x, low, high: np.fmin(np.fmax(x, low), high)
        case "dot":
            wide = np.int64 if dtype.kind == "i" else np.result_type(dtype, np.float32)
            return lambda a, b, c: (a.astype(wide) @ b.astype(wide) + c).astype(dtype)
        case "gather":
            axis = int(operation.attribute("axis"))
            return lambda x, indices: np.take_along_axis(x, indices, axis)
        case "histogram":
            return lambda x, mask=True: np.bincount(
                x[(x >= 0) & (x < shape[0]) & mask], minlength=shape[0]
            ).astype(dtype)
    return None


def _spread(shape: tuple[int, ...], x: Any) -> Any:
    result = np.empty(shape, x.dtype)  # Quicker than np.full.
    result[...] = x
    return result


def _constant(operation: Operation, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if operation.name == "tt.make_range":
        return np.arange(*(int(operation.attribute(end)) for end in ("start", "end")), dtype=dtype)
    text = operation.text.split()[0].removeprefix("dense<").removesuffix(">")
    if operation.name == "ub.poison" or text in ("true", "false"):
        value = np.array(text == "true").astype(dtype)
    elif text.startswith("0x") or dtype.kind == "i":
        value = np.array(int(text, 0) % 2 ** (8 * dtype.itemsize), f"u{dtype.itemsize}").view(dtype)
    else:
        value = np.array(float(text)).astype(dtype)
    return np.full(shape, value)[()]


def _mathematical(symbol: str, dtype: np.dtype[Any]) -> Function | None:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    names = name, name.removesuffix("f"), name[1:].removesuffix("f") * (name[0] in "fd")
    function = next((_MATH[each] for each in names if each in _MATH), None)
    if function is None:
        return None
    return lambda *xs: np.asarray(function(*(x.astype(float) for x in xs))).astype(dtype)


def _comparison(kind: str, predicate: str, *, is_boolean: bool) -> Function:
    if predicate in ("ord", "uno"):
        return lambda a, b: ((a == a) & (b == b)) == (predicate == "ord")
    order = _ORDERS[predicate[-2:]]
    if kind == "cmpi" and predicate[0] == "u":
        return lambda a, b: order(unsigned(a), unsigned(b))
    if kind == "cmpi":
        return (lambda a, b: order(_signed(a), _signed(b))) if is_boolean else order
    if predicate[0] == "u":
        return lambda a, b: order(a, b) | (a != a) | (b != b)
    return (lambda a, b: (a < b) | (a > b)) if predicate == "one" else order


def _to_integer(dtype: np.dtype[Any], meant: np.dtype[Any]) -> Function:
    """A GPU saturates, at 16 bits or more, and makes 0 of NaN."""
    wide = np.dtype(f"{meant.kind}{max(2, meant.itemsize)}")
    limits = np.iinfo(wide)

    def convert(x: Any) -> Any:
        real = np.nan_to_num(x.astype(float))
        inside = np.clip(real, limits.min, np.nextafter(float(limits.max + 1), 0)).astype(wide)
        return np.where(real > limits.max, wide.type(limits.max), inside).astype(dtype)

    return convert


def _to_float(dtype: np.dtype[Any], *, towards_zero: bool) -> Function:
    """A GPU saturates to the largest finite float8."""
    most = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else math.inf  # type: ignore[no-untyped-call]

    def convert(x: Any) -> Any:
        real = np.clip(x.astype(float), -most, most)
        rounded = np.asarray(real).astype(dtype)
        if towards_zero:
            too_far = np.abs(rounded.astype(float)) > np.abs(real)
            return np.asarray(unsigned(rounded) - too_far).view(dtype)
        return rounded

    return convert
