"""A Graph Engine plugin, for the example host to load and edit."""

import ctypes

from ge.custom_op import get_execute_ctx, register_op, register_op_impl
from ge.runtime import Tensor, TensorDesc

BIAS = 0.0


@register_op(op_type="Scale")
def scale(x: TensorDesc, *, factor: float = 1.0) -> TensorDesc:
    return TensorDesc(x.shape, x.data_type)


@register_op_impl(op_type="Scale")
class Scale:
    def compile(self, x: Tensor, y: Tensor, *, factor: float) -> None:
        self.floats = ctypes.c_float * x.shape_size

    def execute(self, x: Tensor, *, factor: float) -> None:
        if factor == 0:
            raise ValueError("a factor of 0 would erase the input")
        y = get_execute_ctx().malloc_output_tensor(0, x.shape, x.format, x.data_type)
        values = self.floats.from_address(x.addr)
        self.floats.from_address(y.addr)[:] = [value * factor + BIAS for value in values]
