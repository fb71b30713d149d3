"""One NumPy kernel inside each framework, through us and through the framework's own way."""

from typing import Any

import jax
import numpy as np
import onnxruntime
import onnxruntime_extensions as extensions
import torch
from onnx import TensorProto, helper

import workbench as wb
from benchmarks.timing import best, report, statement


def add_one(x: Any) -> Any:
    return x + 1


def in_torch(op: wb.Op) -> None:
    @torch.library.custom_op("bench::add_one", mutates_args=())
    def theirs(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(add_one(x.detach().numpy()))

    theirs.register_fake(torch.empty_like)
    theirs.register_autograd(lambda _, grad: grad)
    for requires_grad in (False, True):
        x = torch.ones(8, requires_grad=requires_grad)
        rivals = {"torch.library.custom_op": theirs, "workbench": wb.to_torch(op)}
        times = best({name: statement("f(x)", f=f, x=x) for name, f in rivals.items()}, 500, 100)
        report(
            f"PyTorch, eager, 8 elements, requires_grad={requires_grad}", times, {"workbench": 0.5}
        )


def in_jax(op: wb.Op) -> None:
    rivals = {
        "jax.pure_callback": lambda x: jax.pure_callback(lambda x: add_one(np.asarray(x)), x, x),
        "workbench": wb.to_jax(op),
    }
    x, call = jax.numpy.ones(8), "f(x).block_until_ready()"
    times = best({name: statement(call, f=jax.jit(f), x=x) for name, f in rivals.items()}, 100, 50)
    report("JAX, under jit, 8 elements", times, {"workbench": 0.5})


def chain(op: str, domain: str, length: int) -> Any:
    infos = [
        helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [None]) for i in range(length + 1)
    ]
    nodes = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(length)]
    graph = helper.make_graph(nodes, "chain", infos[:1], infos[-1:], value_info=infos[1:-1])
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid(domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def in_onnx_runtime(op: wb.Op) -> None:
    floats = [extensions.PyCustomOpDef.dt_float]
    extensions.onnx_op(op_type="AddOne", inputs=floats, outputs=floats)(add_one)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(extensions.get_library_path())
    for length, size, number, rounds, target in [
        (100, 8, 20, 100, 0.5),
        (1, 16 * 2**20, 1, 5, 1 / 30),
    ]:
        theirs = onnxruntime.InferenceSession(
            chain("AddOne", "ai.onnx.contrib", length).SerializeToString(), options
        )
        sessions = {
            "onnxruntime-extensions PyOp": theirs,
            "workbench": wb.onnx_session(chain(op.name, "workbench", length)),
        }
        feed = {"v0": np.ones(size, np.float32)}
        rivals = {
            name: statement("s.run(None, feed)", s=s, feed=feed) for name, s in sessions.items()
        }
        report(
            f"ONNX Runtime, a chain of {length} on {size:,} elements",
            best(rivals, number, rounds),
            {"workbench": round(target, 4)},
        )


def run() -> None:
    with wb.Workbench():
        op = wb.op(add_one)
        op.infer(lambda x: x)
        op.backward(lambda grad, out, x: grad)
        for framework in (in_torch, in_jax, in_onnx_runtime):
            framework(op)
