"""False alarms, crashes and hangs on every op and module that PyTorch's own tests describe."""

import random
import sys
import textwrap
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

import workbench as wb
from accuracy import confirming
from accuracy.real_faults import PYTORCH

Entry = Callable[[], tuple[Any, tuple[Any, ...], dict[str, Any]]]


def _dtype(supported: Any) -> Any:
    usual = (torch.float32, torch.float64, torch.int64, torch.complex64, torch.bool, torch.uint8)
    return next((each for each in usual if each in supported), min(supported, key=str))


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
    module = info.module_cls(*made.args, **made.kwargs)
    module.float()  # Some samples make their buffers in float64.
    if info.is_lazy:
        module(*call.args, **call.kwargs)
    return module, tuple(call.args), call.kwargs


def entries() -> dict[str, Entry]:
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db

    ops = {
        each.full_name: lambda info=each: _op(info)
        for each in op_db
        if each.supported_dtypes("cpu") and "jiterator" not in each.name  # That needs a GPU.
    }
    return ops | {each.name: lambda info=each: _module(info) for each in module_db}


def shuffled(every: dict[str, Entry]) -> list[str]:
    return random.Random(0).sample(sorted(every), len(every))


def judge(name: str, entry: Entry) -> tuple[str, str]:
    """Return how the check of an entry came out, and what it said."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        target, args, kwargs = entry()
    try:
        report = wb.check(target, args, kwargs)
    except wb.CallError as error:  # Sparse tensors cannot be an example.
        return "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc()
    return confirming.judge(report, PYTORCH.get(name, ""), target)


def main(words: list[str]) -> None:
    """The words are names, or one such as 2/4 for that part of all the entries."""
    every, tally = entries(), Counter[str]()
    part, parts = map(int, words.pop().split("/")) if words and "/" in words[0] else (1, 1)
    for name in words or shuffled(every)[part - 1 :: parts]:
        status, details = judge(name, every[name])
        tally[status] += 1
        print(f"{name}: {status}\n{textwrap.indent(details, '    ')}".strip(), flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main(sys.argv[1:])
