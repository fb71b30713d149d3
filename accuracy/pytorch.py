"""False alarms, crashes and hangs on every op and module that PyTorch's own tests describe."""

import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

import workbench as wb

Entry = Callable[[], tuple[Any, tuple[Any, ...], dict[str, Any]]]


def _dtype(supported: Any) -> Any:
    usual = (torch.float32, torch.float64, torch.int64, torch.complex64, torch.bool, torch.uint8)
    return next(each for each in usual if each in supported)


def _is_roomy(args: Any) -> bool:
    tensors = [each for each in torch.utils._pytree.tree_leaves(args) if torch.is_tensor(each)]
    return all(each.layout is torch.strided and each.numel() for each in tensors) and any(
        each.numel() > 1 for each in tensors[:1]
    )


def _op(info: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The first sample that is neither empty nor a scalar, if there is one."""
    samples = info.sample_inputs("cpu", _dtype(info.supported_dtypes("cpu")))
    calls = [((each.input, *each.args), each.kwargs) for each in samples]
    return info.op, *next((each for each in calls if _is_roomy(each[0])), calls[0])


def _module(info: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    inputs = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=False, training=False
    )
    usable = [each for each in inputs if each.forward_input]
    chosen = next((each for each in usable if _is_roomy(each.forward_input.args)), usable[0])
    made, call = chosen.constructor_input, chosen.forward_input
    return info.module_cls(*made.args, **made.kwargs), tuple(call.args), call.kwargs


def entries() -> dict[str, Entry]:
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db

    ops = {
        each.full_name: lambda info=each: _op(info)
        for each in op_db
        if each.supported_dtypes("cpu")
    }
    return ops | {each.name: lambda info=each: _module(info) for each in module_db}


def sample(names: list[str], count: int) -> list[str]:
    return random.Random(0).sample(sorted(names), count)


def check(entry: Entry) -> wb.Report:
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        target, args, kwargs = entry()
    return wb.check(target, args, kwargs)


def outcomes(names: list[str]) -> Iterator[str]:
    every = entries()
    part, parts = map(int, names[0].split("/")) if names and "/" in names[0] else (1, 1)
    chosen = names if names and "/" not in names[0] else sample(list(every), len(every))
    for name in chosen[part - 1 :: parts]:
        try:
            report = check(every[name])
        except wb.CallError as error:  # Sparse tensors cannot be an example.
            status, details = "refused", str(error)
        else:
            status = report.status
            details = "\n".join([*(repr(report[k]) for k in report.failed), *report._doubts])
        print(
            f"{name}: {status}",
            *(f"    {line}" for line in details.splitlines()),
            sep="\n",
            flush=True,
        )
        yield status


if __name__ == "__main__":
    print(dict(Counter(outcomes(sys.argv[1:]))))
