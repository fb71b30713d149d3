"""What a Graph Engine `execute` adds to the work that it does."""

import ctypes
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks.calls import add, torch_op
from benchmarks.timing import best, report, statement
from workbench.dialects.ge.custom_op import get_execute_ctx, register_op, register_op_impl
from workbench.dialects.ge.runtime import Tensor, TensorDesc

FLOATS = ctypes.c_float * 8


def add_at(*addresses: int) -> None:
    a, b, out = (np.frombuffer(FLOATS.from_address(each), np.float32) for each in addresses)
    np.add(a, b, out=out)


def torch_kernel(a: Any, b: Any) -> Any:
    return torch.from_numpy(add(a.numpy(), b.numpy()))


def run() -> None:
    @register_op(op_type="Add")
    def _(a: TensorDesc, b: TensorDesc) -> TensorDesc:
        return TensorDesc(a.shape, a.data_type)

    @register_op_impl(op_type="Add")
    class Add:
        def execute(self, a: Tensor, b: Tensor) -> None:
            out = get_execute_ctx().malloc_output_tensor(0, a.shape, a.format, a.data_type)
            add_at(a.addr, b.addr, out.addr)

    x, out, t = np.ones(8, np.float32), np.ones(8, np.float32), torch.ones(8)
    rivals = {
        "torch": statement("f(t, t)", f=torch_op(), t=t),
        "torch kernel": statement("f(t, t)", f=torch_kernel, t=t),
        "ge": statement("f(x, x)", f=wb.registry["Add"], x=x),
        "ge kernel": statement("f(x, x, out)", f=add_at, x=x.ctypes.data, out=out.ctypes.data),
    }
    times = best(rivals, 500, 100)
    added = {
        "torch.library.custom_op": times["torch"] - times["torch kernel"],
        "Graph Engine execute": times["ge"] - times["ge kernel"],
    }
    report("Time added to a kernel on 8 elements", added, {"Graph Engine execute": 1})
