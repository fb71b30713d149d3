"""The functions of NVIDIA's libdevice, and AMD's of the same names, on NumPy arrays."""

import ctypes
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch

Function = Callable[..., Any]
#: By the instruction of PTX, the function that it approximates.
APPROXIMATIONS = {name: name for name in ("tanh", "rcp", "rsqrt", "sqrt", "sin", "cos")}
APPROXIMATIONS |= {"ex2": "exp2", "lg2": "log2"}


def _special(name: str) -> Function:
    def call(x: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return getattr(torch.special, name)(torch.from_numpy(np.array(x, float))).numpy()

    return call


def _each(function: Function, result: type = float) -> Function:
    return np.vectorize(function, otypes=[result])


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x < 0 and (x == -math.inf or x % 1 == 0) else math.copysign(math.inf, x)


def _from_libm(name: str, *kinds: type) -> Function:
    types = (ctypes.c_int if kind is int else ctypes.c_double for kind in kinds)
    function = ctypes.CFUNCTYPE(ctypes.c_double, *types)((name, ctypes.CDLL(None)))

    def one(*xs: float) -> float:
        return float(function(*(kind(x) for kind, x in zip(kinds, xs, strict=True))))

    return _each(one)


def _sinpi(x: Any) -> Any:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * np.abs(np.fmod(whole, 2)))


def _norm(*xs: Any) -> Any:
    return np.hypot.reduce(np.broadcast_arrays(*xs))


def _logb(x: Any) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


_SAME = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot fmod fabs floor ceil trunc rint"
_SAME += " copysign isnan isinf signbit fmax fmin sin cos tan sinh cosh tanh"
#: They are computed in float64.
REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _from_libm(name, float) for name in ("j0", "j1", "y0", "y1")},
    **{name: _from_libm(name, int, float) for name in ("jn", "yn")},
    "remainder": _from_libm("remainder", float, float),
    **dict.fromkeys(("pow", "powi", "pown"), np.power),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("round", "llround"), lambda x: np.trunc(x + np.copysign(0.5 - 2**-54, x))),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int32))),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *xs: 1 / _norm(*xs)),
    **dict.fromkeys(("rcp", "rcp64h"), np.reciprocal),
    **dict.fromkeys(("div", "fdivide"), np.divide),
    **{f"{prefix}i{n}": _special(f"i{n}") for prefix in ("cyl_bessel_", "") for n in (0, 1)},
    "atan2": np.arctan2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: 10**x,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(np.fmod(x, 2) + 0.5),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "logb": _logb,
    "ilogb": lambda x: np.nan_to_num(_logb(x), nan=-np.inf),
    "lgamma": _special("gammaln"),
    "tgamma": _each(_gamma),
    "normcdf": lambda x: _special("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
}


def _unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def _low_24(x: int, signed: bool) -> int:
    return (x + 2**23) % 2**24 - 2**23 if signed else x % 2**24


#: Of Python's integers, after the operands' width. With "u" in front, each is of unsigned ones.
_INTEGER: dict[str, Function] = {
    "abs": lambda _, x: abs(x),
    "clz": lambda bits, x: bits - (x % 2**bits).bit_length(),
    "popc": lambda bits, x: (x % 2**bits).bit_count(),
    "ffs": lambda _, x: (x & -x).bit_length(),
    "brev": lambda bits, x: int(f"{x % 2**bits:0{bits}b}"[::-1], 2),
    "hadd": lambda _, x, y: (x + y) >> 1,
    "rhadd": lambda _, x, y: (x + y + 1) >> 1,
    "sad": lambda _, x, y, z: abs(x - y) + z,
    **dict.fromkeys(("mulhi", "mul64hi"), lambda bits, x, y: x * y >> bits),
    "mul24": lambda _, x, y: _low_24(x, True) * _low_24(y, True),
    "umul24": lambda _, x, y: _low_24(x, False) * _low_24(y, False),
    "byte_perm": lambda _, x, y, s: sum(
        ((y << 32 | x % 2**32) >> 8 * (s >> 4 * n & 7) & 255) << 8 * n for n in range(4)
    ),
}
#: On the operands as they are.
_BITWISE: dict[str, Function] = {
    **dict.fromkeys(("float_as_int", "float_as_uint"), lambda x: x.view(np.int32)),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
    "double_as_longlong": lambda x: x.view(np.int64),
    "longlong_as_double": lambda x: x.view(np.float64),
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "double2loint": lambda x: x.view(np.int64),
    "hiloint2double": lambda hi, lo: np.asarray(hi.astype(np.int64) << 32 | _unsigned(lo)).view(
        float
    ),
    "nextafter": np.nextafter,
}
#: They have a form for each direction of rounding. Each also works on fractions, but the root.
_ROUNDED: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "fma": lambda x, y, z: x * y + z,
    "sqrt": np.sqrt,
}
_DIRECTED = re.compile(rf"[fd]?({'|'.join(_ROUNDED)})f?_r([nzud])|(\w+)2(\w+)_r([nzud])")
_WHOLE = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def name_of(symbol: str) -> str | None:
    """Return a function's name without the marks of its library and its type, if it is known."""
    name = re.sub(r"^__(nv|ocml|triton_hip)_(fast_|native_)?|_f(16|32|64)$", "", symbol)
    if found := _DIRECTED.fullmatch(name):
        return found[1] if found[2] == "n" else name
    stems = name, name.removesuffix("f"), name.removesuffix("d"), name.removesuffix("ll")
    stems += name.removeprefix("ll"), name[1:].removesuffix("_rn") if "sqrt" in name else ""  # type: ignore[assignment]
    known = {*REAL, *_BITWISE, *_ROUNDED, *_INTEGER, *(f"u{each}" for each in _INTEGER)}
    return next((each for each in stems if each in known), None)


def call(name: str, dtype: np.dtype[Any], *arrays: Any) -> Any:
    """Return the function's result, in that dtype."""
    if name in _BITWISE:
        return np.asarray(_BITWISE[name](*arrays)).astype(dtype)
    if name in REAL:
        result = np.asarray(REAL[name](*(each.astype(float) for each in arrays)))
        return _saturated(result, dtype) if dtype.kind == "i" else result.astype(dtype)
    if found := _DIRECTED.fullmatch(name):
        if found[1]:
            return _directed(_ROUNDED[found[1]], found[2], dtype, arrays)
        x = _unsigned(arrays[0]) if found[3][0] == "u" else arrays[0]
        if dtype.kind == "f":
            return _directed(operator.pos, found[5], dtype, [x])
        meant = np.dtype(f"u{dtype.itemsize}") if found[4][0] == "u" else dtype
        return _saturated(_WHOLE[found[5]](x), meant).view(dtype)
    function = _INTEGER.get(name) or _INTEGER[name[1:]]
    given = map(_unsigned, arrays) if name[0] == "u" else arrays
    whole = _each(lambda *xs: function(8 * arrays[0].itemsize, *map(int, xs)) % 2**64, np.uint64)
    return whole(*given).astype(dtype)


def _saturated(x: Any, dtype: np.dtype[Any]) -> Any:
    limits, real = np.iinfo(dtype), np.nan_to_num(np.asarray(x, float))
    inside = np.clip(real, limits.min, np.nextafter(float(limits.max + 1), 0)).astype(dtype)
    return np.where(real >= limits.max, dtype.type(limits.max), inside)


def _directed(function: Function, direction: str, dtype: np.dtype[Any], arrays: Any) -> Any:
    """Move from the nearest result to its neighbour, where the exact one lies that way."""

    def one(*xs: Any) -> Any:
        near = dtype.type(function(*map(np.longdouble, xs)))
        if direction == "n" or np.isnan(near) or not np.isfinite(np.array(xs, float)).all():
            return near
        try:
            exact = Fraction(xs[0]) if function is np.sqrt else function(*map(Fraction, xs))
        except ZeroDivisionError:
            return near
        got = float(near) if np.isinf(near) else Fraction(float(near))
        got = got * got if function is np.sqrt else got
        way = {"u": 1, "d": -1, "z": -1 if exact > 0 else 1}[direction]
        is_past = got < exact if way > 0 else got > exact
        return np.nextafter(near, dtype.type(way * math.inf)) if is_past else near

    lanes = zip(*(each.ravel().tolist() for each in arrays), strict=True)
    return np.array([one(*xs) for xs in lanes], dtype).reshape(arrays[0].shape)
