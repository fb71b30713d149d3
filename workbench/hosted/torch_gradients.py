"""Differentiating ops that are written in PyTorch."""

import contextlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from workbench.errors import UnsupportedError
from workbench.hosted import graphs
from workbench.hosted.hosts import Backward, Flat, Host
from workbench.libraries.torch import in_backward
from workbench.schema.rules import wanting

_NO_DERIVATIVE = re.compile(
    r"no autograd formula|derivative for .* is not implemented|must implement"
)


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class TorchGradients(Host):
    """The part of PyTorch's host that is about autograd."""

    def vjp(self, function: Flat, arrays: Sequence[Any]) -> tuple[list[Any], Flat]:
        # Only inside a backward pass that makes a graph do the inputs have to keep their history.
        linked = torch.is_grad_enabled() and in_backward()

        def run(free: Collection[int]) -> tuple[list[Any], list[Any]]:
            with torch.enable_grad():
                xs = [
                    x if linked and x.requires_grad else x.detach().requires_grad_(i in free)
                    for i, x in enumerate(arrays)
                ]
                return xs, function([_Writable.apply(x) if x.requires_grad else x for x in xs])

        def allows(index: int) -> bool:
            with contextlib.suppress(RuntimeError):
                return bool(run([index]))
            return False

        floats = [i for i, x in enumerate(arrays) if _is_float(x)]
        try:
            xs, outputs = run(floats)
        except RuntimeError as error:
            if "not differentiable with respect to" not in str(error):
                raise
            xs, outputs = run(list(filter(allows, floats)))

        def pullback(upstream: Sequence[Any]) -> list[Any]:
            pairs = zip(outputs, upstream, strict=True)
            ends = [(y, g) for y, g in pairs if g is not None and y.requires_grad]
            wanted = [x for x in xs if x.requires_grad]
            if not (ends and wanted):
                return [None] * len(xs)
            ys, gs = zip(*ends, strict=True)
            try:
                found = iter(torch.autograd.grad(ys, wanted, gs, True, linked, allow_unused=True))
            except RuntimeError as error:
                if _NO_DERIVATIVE.search(str(error)):
                    return [None] * len(xs)
                if "single memory location" in str(error) and not all(
                    g.is_contiguous() for g in gs
                ):
                    return pullback([g if g is None else g.contiguous() for g in upstream])
                raise
            gradients = [next(found) if x.requires_grad else None for x in xs]
            return [g if g is None else g.to_dense() for g in gradients]

        return [y.detach() for y in outputs], pullback

    def backward_pass(
        self, function: Flat, arrays: Sequence[Any], outputs: Sequence[Any]
    ) -> Callable[[], Any]:
        """Return passes without the copies that `vjp` makes, unless the op writes to an input."""
        xs = [x.detach().requires_grad_(_is_float(x)) for x in arrays]

        def run() -> Any:
            with torch.enable_grad():
                pairs = [
                    (y, g) for y, g in zip(function(xs), outputs, strict=True) if y.requires_grad
                ]
            if not pairs:
                raise UnsupportedError("It has no gradient.")
            ys, gs = zip(*pairs, strict=True)
            return torch.autograd.grad(
                ys, [x for x in xs if x.requires_grad], gs, allow_unused=True
            )

        try:
            run()
        except UnsupportedError:
            raise
        except RuntimeError:
            return super().backward_pass(function, arrays, outputs)
        return run

    def with_gradient(self, forward: Flat, backward: Backward, arrays: Sequence[Any]) -> list[Any]:
        return list(_WithGradient.apply(forward, backward, *arrays))

    def with_fallback(
        self, forward: Flat, backward: Backward, launches: bool, arrays: Sequence[Any]
    ) -> list[Any]:
        outputs = forward(arrays)
        wanted = torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
        if not wanted or graphs.is_whole(arrays, outputs, launches=launches):
            return outputs
        return self.with_gradient(lambda _: [y.detach() for y in outputs], backward, arrays)

    def differentiates_all(self, forward: Flat, arrays: Sequence[Any], launches: bool) -> bool:
        with torch.inference_mode(False), torch.enable_grad():
            xs = [x.detach().requires_grad_(_is_float(x)) for x in arrays]
            return graphs.is_whole(xs, forward(xs), launches=launches)


class _Writable(torch.autograd.Function):  # type: ignore[misc]
    """A copy with the same strides, which unlike a leaf may be written to."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Any) -> Any:
        if 0 in x.stride() or x.is_contiguous():
            return x.clone() if x.is_contiguous() else x.detach()
        new = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        if type(new) is torch.Tensor and new.nbytes < new.untyped_storage().nbytes() < 2**20:
            new.untyped_storage().fill_(0x47)  # So that reading the gaps is wrong each time alike.
        return new.copy_(x)

    @staticmethod
    def setup_context(ctx: Any, *_: Any) -> None:
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


class _WithGradient(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(forward: Flat, backward: Backward, *tensors: Any) -> tuple[Any, ...]:
        given = set(map(id, tensors))
        return tuple(y.view_as(y) if id(y) in given else y for y in forward(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        _, ctx.rule, *tensors = inputs
        ctx.count = len(tensors)
        ctx.save_for_backward(
            *tensors, *(output if getattr(ctx.rule, "reads_outputs", True) else ())
        )

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        with wanting(ctx.needs_input_grad[2:]):
            return None, None, *ctx.rule(saved[: ctx.count], saved[ctx.count :], upstream)
