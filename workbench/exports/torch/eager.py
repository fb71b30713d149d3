"""The short way, for plain tensors when nothing is tracing: autograd without the dispatcher."""

from typing import Any

import torch

from workbench.exports.calls import Call
from workbench.exports.exported import token_of
from workbench.exports.torch import dispatched, passes
from workbench.exports.torch.passes import Passes


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, ran: list[Any], *tensors: Any) -> tuple[Any, ...]:
        """`ran` comes with the function and its call, and gets the instance and the counts."""
        function, call = ran
        instance, counts, outputs = function._forward(call, tensors)
        ran += instance, counts
        ctx.ran = ran
        if "backward" not in instance.program.capabilities:
            passes.require_backward(instance, outputs)
        # Checkpointing computes saved tensors again, and the token tells on which revision.
        hooked = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        ctx.save_for_backward(passes.new_token(instance) if hooked else None, *tensors, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        (function, call, instance, counts), (token, *saved) = ctx.ran, ctx.saved_tensors
        if token is not None and int(token) != token_of(instance):
            passes.refuse_recomputation(function.__name__)
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            token = passes.new_token(instance)
            return None, *dispatched.run_backward(function, call, token, counts, saved, upstream)
        inputs, outputs = saved[: -len(upstream)], saved[-len(upstream) :]
        return None, *passes.backward(call, instance, counts, inputs, outputs, upstream)


# `Function.apply` first looks for transforms, which the caller has ruled out.
_apply = super(torch.autograd.Function, _Forward).apply


def with_gradients(function: Passes, call: Call, tensors: list[Any]) -> tuple[Any, list[int], Any]:
    ran: list[Any] = [function, call]
    outputs = _apply(ran, *tensors)
    return ran[2], ran[3], outputs
