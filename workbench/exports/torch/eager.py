"""The short way, for plain tensors when nothing is tracing: autograd without the dispatcher."""

from typing import Any

import torch

from workbench.exports.exported import token_of
from workbench.exports.torch import gradients, passes, sites

_Tensor, _LONE = torch.Tensor, [1]
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, ran: list[Any], *tensors: Any) -> Any:
        """`ran` comes with the function and its call, and gets any result but a lone tensor."""
        function, call = ran
        instance, result = function._forward(call, tensors)
        if type(result) is _Tensor:
            counts, ctx.to_save = _LONE, (*tensors, result)
        else:
            ran.append(result)
            counts, result = passes.flattened(instance, result)
            ctx.to_save = tensors + result
        ctx.ran = function, call, instance, counts
        if "backward" not in instance.program.capabilities:
            passes.require_backward(instance, ctx.to_save[len(tensors) :])
        if _saving_hooks(True):  # Checkpointing computes them again. This tells on which revision.
            ctx.to_save += (passes.new_token(instance),)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        (function, call, instance, counts), saved = ctx.ran, list(ctx.saved_tensors)
        has_token = len(saved) == len(ctx.needs_input_grad) + len(upstream)
        if has_token and int(saved.pop()) != token_of(instance):
            passes.refuse_recomputation(function.__name__)
        inputs, outputs = saved[: -len(upstream)], saved[-len(upstream) :]
        passes.places(call, instance, inputs).require_inputs(ctx.needs_input_grad[1:])
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            key, token = sites.key_for(function, "", call, [], ""), passes.new_token(instance)
            return None, *gradients.run(key, token, counts, saved, upstream)
        return None, *passes.backward(call, instance, counts, inputs, outputs, upstream)


# `Function.apply` first looks for transforms, which the caller has ruled out.
apply = super(torch.autograd.Function, _Forward).apply
