"""Ops inside PyTorch, JAX and ONNX Runtime. A framework is imported when it is first asked for."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from workbench.errors import require


def to_torch(op: Any) -> Callable[..., Any]:
    """Return a differentiable function of tensors that runs the op, and follows its edits.

    It works eagerly, and under `torch.vmap`, `torch.func.grad` and `torch.compile`.

    Parameters
    ----------
    op : Op, Holder, Revision, or the result of `op.on`
    """
    return _module("torch.function", "torch", "torch").export(op)  # type: ignore[no-any-return]


def to_jax(op: Any) -> Callable[..., Any]:
    """Return a differentiable function of JAX arrays that runs the op, and follows its edits.

    It works under `jax.jit`, `jax.grad` and `jax.vmap`.

    Parameters
    ----------
    op : Op, Holder, Revision, or the result of `op.on`
        It needs an infer rule.
    """
    return _module("jax", "jax", "jax").export(op)  # type: ignore[no-any-return]


def to_onnx(op_or_graph: Any, /, *arrays_or_specs: Any, **attrs: Any) -> Any:
    """Return an `onnx.ModelProto` whose nodes name ops, in the domain `workbench`.

    It holds no code. `onnx_session` runs it with whatever those ops are by then.

    Parameters
    ----------
    op_or_graph : Op or Graph
    *arrays_or_specs
        The inputs. A dimension of None in a `wb.Spec` is left open. A graph's default to those
        that it last had.
    **attrs
        The op's attributes.
    """
    return _module("onnx.writing", "onnx", "onnx").write(op_or_graph, arrays_or_specs, attrs)


def onnx_session(model: Any, sess_options: Any = None, **options: Any) -> Any:
    """Return an `onnxruntime.InferenceSession` that serves the domain `workbench`.

    A node's type is the name of an op of the current workbench. The session follows edits.

    Parameters
    ----------
    model : onnx.ModelProto, bytes or path-like
    sess_options : onnxruntime.SessionOptions, optional
    **options
        For `InferenceSession`, such as `providers`.
    """
    module = _module("onnx.session", "onnx", "onnx", "onnxruntime")
    return module.Session(model, sess_options, **options)


def _module(name: str, extra: str, *needed: str) -> ModuleType:
    for package in needed:
        require(package, extra)
    return importlib.import_module(f"{__name__}.{name}")
