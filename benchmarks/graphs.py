"""Chains of small ops, where all the time is overhead."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import workbench as wb
from benchmarks.timing import best, functions, report

X = np.ones(8, np.float32)
ADD = """
template <class T>
void kernel(wb::In<T> a, wb::In<T> b, wb::Out<T> y) {
  for (int64_t i = 0; i < a.size; ++i) y[i] = a[i] + b[i];
}"""


def add(a: Any, b: Any) -> Any:
    return a + b


def increment(x: Any, _: Any) -> Any:
    return x + 1


def chain(step: Callable[..., Any], length: int) -> Callable[..., Any]:
    def run(x: Any, y: Any) -> Any:
        for _ in range(length):
            x = step(x, y)
        return x

    return run


def onnx_chain(length: int) -> Callable[[], object]:
    nodes = [helper.make_node("Add", [f"x{i}", "y"], [f"x{i + 1}"]) for i in range(length)]
    x, y, out = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [8]) for n in ("x0", "y", f"x{length}")
    )
    graph = helper.make_graph(nodes, "chain", [x, y], [out])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x0": X, "y": X})


def build_time(op: wb.Op, length: int) -> float:
    start = time.perf_counter()
    with wb.trace(chain(op, length), X, X):
        return time.perf_counter() - start


def compare_chains(kernel: Callable[..., Any], text: str) -> None:
    op = wb.op(kernel, name=f"chained_{kernel.__name__}")
    op.infer(lambda a, b: a)
    graph, loop = wb.trace(chain(op, 100), X, X), chain(kernel, 100)
    rivals = functions({"plain Python loop": lambda: loop(X, X), "graph": lambda: graph(X, X)})
    report(
        f"A chain of 100 Python ops, {text} on 8 elements", best(rivals, 20, 200), {"graph": 1.4}
    )


def run() -> None:
    op = wb.op(add)
    op.infer(lambda a, b: a)
    for kernel, text in ((increment, "x + 1"), (add, "a + b")):
        compare_chains(kernel, text)

    builds = {f"{n:,} nodes": min(build_time(op, n) for _ in range(5)) for n in (1000, 10_000)}
    report("Building a graph", builds)

    op.cpp(ADD)
    graph = wb.trace(chain(op, 100), X, X)
    rivals = {"ONNX Runtime, unfused": onnx_chain(100), "graph": lambda: graph(X, X)}
    report("A chain of 100 C++ ops on 8 elements", best(functions(rivals), 20, 200), {"graph": 1})
