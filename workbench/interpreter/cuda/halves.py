"""Computing in half precision as a GPU does: in float32, with the result rounded once.

The CPU's own products in float16 take far longer, and its log_softmax rounds on the way.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

HALVES = (torch.float16, torch.bfloat16)
#: Autocast makes their inputs half.
PRODUCTS = {
    getattr(owner, name)
    for name in ("mm", "bmm", "addmm", "baddbmm", "matmul")
    for owner in (torch, Tensor)
} | {Tensor.__matmul__, functional.linear, torch.einsum, torch.conv1d, torch.conv2d, torch.conv3d}
FUNCTIONS = PRODUCTS | {
    functional.cross_entropy,
    functional.log_softmax,
    torch.log_softmax,
    Tensor.log_softmax,
}


def run(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    out, options = (
        kwargs.get("out"),
        {k: v for k, v in kwargs.items() if k not in ("out", "out_dtype")},
    )
    dtypes = {each.dtype for each in (*args, *options.values()) if _is_float(each)}
    asked = next(
        (each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)), None
    )
    is_cast = torch.is_autocast_enabled("cpu") and torch.float64 not in dtypes and out is None
    if function in PRODUCTS and (asked or (is_cast and dtypes)):  # Only CUDA has an `out_dtype`.
        dtype = asked or torch.get_autocast_dtype("cpu")
    elif len(dtypes) == 1 and dtypes <= {*HALVES} and not (is_cast or asked):
        (dtype,) = dtypes
    else:
        return function(*args, **kwargs)

    def widened(value: Any) -> Any:
        return (value if asked else value.to(dtype)).float() if _is_float(value) else value

    given = [widened(each) for each in args if not isinstance(each, torch.dtype)]
    with torch.autocast("cpu", enabled=False):
        result = function(*given, **{k: widened(v) for k, v in options.items()})
    return result.to(dtype) if out is None else out.resize_(result.shape).copy_(result)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and bool(value.is_floating_point())
