"""The short way, for plain tensors when nothing is tracing: autograd without the dispatcher."""

from typing import Any

import torch

from workbench.exports.exported import token_of
from workbench.exports.torch import gradients, passes, saving, sites

_Tensor, _LONE = torch.Tensor, [1]
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, ran: list[Any], *tensors: Any) -> Any:
        """`ran` comes with the function and its call, and gets any result but a lone tensor."""
        function, call = ran
        instance, result = function._forward(call, tensors)
        if type(result) is _Tensor:
            counts, every = _LONE, (*tensors, result)
        else:
            ran.append(result)
            counts, result = passes.flattened(instance, result)
            every = tensors + result
        if "backward" not in instance.program.capabilities:
            passes.require_backward(instance, every[len(tensors) :])
        saved, unsaved = [], []
        for tensor, needed in zip(
            every, saving.needed(call, instance, tensors, counts), strict=True
        ):
            saved.append(tensor if needed else None)
            unsaved.append(None if needed else (tensor.shape, tensor.dtype))
        if _saving_hooks(True):  # Checkpointing computes them again. This tells on which revision.
            saved.append(passes.new_token(instance))
        ctx.to_save, ctx.ran = tuple(saved), (function, call, instance, counts, unsaved)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        (function, call, instance, counts, unsaved), saved = ctx.ran, list(ctx.saved_tensors)
        if len(saved) > len(unsaved) and int(saved.pop()) != token_of(instance):
            passes.refuse_recomputation(function.__name__)
        saved = [
            saving.hollow(*spec) if spec else each
            for each, spec in zip(saved, unsaved, strict=True)
        ]
        inputs, outputs = saved[: -len(upstream)], saved[-len(upstream) :]
        passes.places(call, instance, inputs).require_inputs(ctx.needs_input_grad[1:])
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            key, token = sites.key_for(function, "", call, [], ""), passes.new_token(instance)
            return None, *gradients.run(
                key, token, counts, saved, upstream, ctx.needs_input_grad[1:]
            )
        needs = ctx.needs_input_grad[1:]
        return None, *passes.backward(call, instance, counts, inputs, outputs, upstream, needs)


# `Function.apply` first looks for transforms, which the caller has ruled out.
apply = super(torch.autograd.Function, _Forward).apply
