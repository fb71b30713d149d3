import types

import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def gain(bench):
    """Defines `gain` anew. Its slope need not be its factor, and `copies` changes its shape."""

    def define(factor=2, slope=None, copies=1):
        slope = factor if slope is None else slope

        @wb.op
        def gain(x, *, scale: float = 1.0):
            return np.concatenate([x * x.dtype.type(factor * scale)] * copies)

        @gain.infer
        def _(x):
            return x.replace(shape=(copies * x.shape[0], *x.shape[1:]))

        @gain.backward
        def _(grad, out, x, *, scale):
            return sum(np.split(grad, copies)) * x.dtype.type(slope * scale)

        return gain

    return define


@pytest.fixture
def mix(bench):
    """Every kind of input and output at once."""

    @wb.op(outputs=("total", "best", "parts"))
    def mix(
        x, rest: list[np.ndarray], bias=None, *, k: int = 1, dims=(0,)
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        total = k * x * x + sum(rest) + (0 if bias is None else bias) + (len(dims) - 1)
        return total, np.argmax(x).astype(np.int32), [2 * each for each in rest]

    @mix.infer
    def _(x, rest, bias):
        return x, wb.Spec((), np.int32), rest

    @mix.backward
    def _(grads, outs, x, rest, bias, *, k):
        assert grads[1] is None
        summed = None if bias is None else grads[0].sum() if bias.ndim == 0 else grads[0]
        return 2 * k * x * grads[0], [grads[0] + 2 * g for g in grads[2]], summed

    return mix


@pytest.fixture
def counter(bench):
    @wb.op
    class counter:
        def __init__(self, start=0):
            self.count = start

        def execute(self, x):
            self.count += 1
            return x + self.count

        def infer(self, x):
            return x

        def backward(self, grad, out, x):
            return grad.copy()

    return counter


@pytest.fixture
def in_dialects(bench, save):
    """One op of each dialect and backend, each of which doubles a float32 array."""
    from workbench.dialects import oneflow, paddle

    plugin = """
        import ctypes
        from ge.custom_op import get_execute_ctx, register_op, register_op_impl
        from ge.runtime import Tensor, TensorDesc

        @register_op(op_type="Double")
        def infer(x: TensorDesc) -> TensorDesc:
            return TensorDesc(x.shape, x.data_type)

        @register_op_impl(op_type="Double")
        class Double:
            def execute(self, x: Tensor) -> None:
                y = get_execute_ctx().malloc_output_tensor(0, x.shape, x.format, x.data_type)
                source, result = ((ctypes.c_float * (x.size // 4)).from_address(t.addr) for t in (x, y))
                result[:] = [2 * value for value in source]
    """

    @paddle.register_op(infer_meta=lambda x: x.copy(), input_names=["x"], output_names=["out"])
    def scaled(x, k=2):
        return k * x

    flowed = oneflow.register("flowed", types.SimpleNamespace(forward=lambda args: 2 * args[0]))
    flowed.infer(lambda x: x)

    @wb.op
    def native(x):
        raise AssertionError("the C++ kernel should run")

    native.infer(lambda x: x)
    native.cpp(
        "void kernel(wb::In<float> x, wb::Out<float> y) { for (int64_t i = 0; i < x.size; ++i) y[i] = 2 * x[i]; }"
    )
    return [
        native,
        native.on("cpp"),
        wb.load(save(plugin=plugin)).Double,
        wb.registry.scaled,
        flowed,
    ]
