import numpy as np
import torch
from torch.utils import _pytree as pytree


def _tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def _with_tensors(value, tensors):
    if isinstance(value, torch.Tensor):
        return tensors[0]
    rest = iter(tensors)
    return pytree.tree_map_only(torch.Tensor, lambda _: next(rest), value)


def _modules_in(args):
    return [each for each in args if isinstance(each, torch.nn.Module)]


def _with_backward(forward, backward, *args):
    """Return `forward(*args)`, whose gradient is `backward(grad, out, needs, *args)`.

    That returns a gradient for each argument with tensors, and then for a module's own.
    """
    own = [x for m in _modules_in(args) for x in (*m.parameters(), *m.buffers())]
    inputs = [*_tensors_in(args), *own]
    with torch.no_grad():
        out = forward(*args)
    holding = [*(each for each in args if _tensors_in(each)), *own]
    needs = tuple(any(x.requires_grad for x in _tensors_in(h)) for h in holding)
    form = _with_tensors(out, [torch.empty(0) for _ in _tensors_in(out)])

    def gradients(inputs, outputs, grads):
        grad, out = _with_tensors(form, grads), _with_tensors(form, outputs)
        found = backward(grad, out, needs, *_with_tensors(args, inputs))
        flat = []
        for each, gradient in zip(
            holding, found if holding[1:] else [found], strict=True
        ):
            count = len(_tensors_in(each))
            flat += [None] * count if gradient is None else pytree.tree_leaves(gradient)
        return flat

    outputs = _Attach.apply(gradients, _tensors_in(out), *inputs)
    return _with_tensors(out, outputs)


class _Attach(torch.autograd.Function):
    """Gives outputs that are computed already a gradient with respect to the inputs."""

    @staticmethod
    def forward(ctx, gradients, outputs, *inputs):
        outputs = tuple(y.detach() for y in outputs)
        ctx.gradients, ctx.count = gradients, len(inputs)
        ctx.save_for_backward(*inputs, *outputs)
        return outputs

    @staticmethod
    def backward(ctx, *grads):
        saved = ctx.saved_tensors
        return None, None, *ctx.gradients(saved[: ctx.count], saved[ctx.count :], grads)


class _Calling(torch.nn.Module):
    """Lets `functional_call` swap the parameters of the modules among the arguments."""

    def __init__(self, function, args):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(_modules_in(args))

    def forward(self, *args):
        return self.function(*args)


def _with_gradient_of(original, kernel, *args):
    """Return `kernel(*args)`. The backward pass runs `original` to get its gradient."""
    with torch.no_grad():
        out = kernel(*args)
    if not torch.is_grad_enabled():
        return out
    if torch.compiler.is_compiling():  # It drops the original's unused results.
        same = _tensors_in(original(*args))
        outputs = _Attach.apply(lambda _, __, grads: grads, _tensors_in(out), *same)
        return _with_tensors(out, outputs)
    tensors = [x for each in args for x in _tensors_in(each)]
    if not (any(x.requires_grad for x in tensors) or _modules_in(args)):
        return out
    calling = _Calling(original, args)
    names = [name for name, _ in calling.named_parameters()]

    def gradients(inputs, _, grads):
        is_nested = torch.is_grad_enabled()  # As for a second derivative.
        with torch.enable_grad():
            inputs = [x.view_as(x) for x in inputs]
            state = {name: x.clone() for name, x in calling.named_buffers()}
            state |= dict(zip(names, inputs, strict=False))
            given = _with_tensors(args, inputs[len(names) :])
            again = _tensors_in(torch.func.functional_call(calling, state, given))
        pairs = [(y, g) for y, g in zip(again, grads, strict=True) if y.requires_grad]
        ys, gs = zip(*pairs, strict=True)
        wanted = [x for x in inputs if x.requires_grad]
        found = iter(
            torch.autograd.grad(ys, wanted, gs, None, is_nested, allow_unused=True)
        )
        return [next(found) if x.requires_grad else None for x in inputs]

    inputs = *calling.parameters(), *tensors
    return _with_tensors(out, _Attach.apply(gradients, _tensors_in(out), *inputs))


def _in_numpy(kernel, _original, *args):
    """Call a NumPy function on tensors."""
    device = _tensors_in(args)[0].device
    given = pytree.tree_map_only(torch.Tensor, lambda x: x.numpy(force=True), args)
    kinds = np.ndarray, np.generic
    return pytree.tree_map_only(
        kinds, lambda y: torch.tensor(y, device=device), kernel(*given)
    )


def _in_torch(kernel, *args, **kwargs):
    """Call a PyTorch function on NumPy arrays."""
    args, kwargs = pytree.tree_map_only(np.ndarray, torch.from_numpy, (args, kwargs))
    return pytree.tree_map_only(
        torch.Tensor, lambda y: y.numpy(force=True), kernel(*args, **kwargs)
    )


_results = {}


def _result_like(original, *args):
    """Return tensors with no memory that are like the results of `original(*args)`."""

    def form(value):
        if isinstance(value, torch.Tensor):
            return value.shape, value.dtype
        if isinstance(value, torch.nn.Module):
            return repr(value), *map(form, value.parameters())
        return repr(value)

    key = original, torch.is_autocast_enabled("cpu"), *map(form, args)
    if key not in _results:
        out = original(*args)
        _results[key] = _with_tensors(out, [y.to("meta") for y in _tensors_in(out)])
    return _results[key]


def _run_cpp(run, inputs, like, attributes):
    """Return new tensors that are `like` those, filled by a C++ kernel.

    It takes contiguous arrays, and computes half precision in float32.
    """

    def wide(x):
        return torch.float32 if x.dtype in (torch.half, torch.bfloat16) else x.dtype

    def array(x):
        return x if x is None else x.to(wide(x)).contiguous().numpy(force=True)

    forms = pytree.tree_leaves(like)
    outputs = [
        y if y is None else torch.empty(y.shape, dtype=wide(y), device="cpu")
        for y in forms
    ]
    run(*map(array, (*inputs, *outputs)), *attributes)
    device = next(x.device for x in inputs if x is not None)
    pairs = zip(outputs, forms, strict=True)
    return _with_tensors(
        like, [y.to(device, x.dtype) for y, x in pairs if x is not None]
    )
