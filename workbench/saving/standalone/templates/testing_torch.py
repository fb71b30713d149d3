import torch

from workbench.saving.standalone.templates.testing import _leaves, _pattern, _summary


def _strided(tensor, strides, offset):
    """Return the same values with those strides and that storage offset."""
    span = sum(step * (n - 1) for step, n in zip(strides, tensor.shape, strict=True))
    memory = tensor.new_full([offset + span + 1], 77)
    view = memory.as_strided(tensor.shape, strides, offset)
    once = tuple(slice(None if step else 1) for step in strides)
    view[once] = tensor[once]
    return view.detach()


def _torch_results(function, args, kwargs, wide=False, mutated=False):
    """Gradients are for the tensors and parameters that require one."""

    def widened(x):
        if isinstance(x, (list, tuple)) and not hasattr(x, "_make"):
            return type(x)(map(widened, x))
        if torch.is_tensor(x) and x.is_floating_point():
            return x.detach().double().requires_grad_(x.requires_grad)
        return x.double() if isinstance(x, torch.nn.Module) else x

    def array(x):
        x = torch.as_tensor(x).detach().cpu()
        return (x.cdouble() if x.is_complex() else x.double()).numpy().copy()

    if wide:
        args, kwargs = widened(args), {name: widened(x) for name, x in kwargs.items()}
    given = _leaves([args, kwargs])
    tensors = [x for x in given if torch.is_tensor(x)]
    own = [x for m in given if isinstance(m, torch.nn.Module) for x in m.parameters()]
    inputs = [array(x) for x in tensors if x.is_floating_point()]
    torch.manual_seed(0)
    outputs = _leaves([function(*args, **kwargs), tensors if mutated else None])
    outputs = [y for y in outputs if isinstance(y, (torch.Tensor, int, float))]
    values = list(map(array, outputs))
    wanted = [x for x in (*tensors, *own) if x.requires_grad]
    ends = [y for y in outputs if getattr(y, "requires_grad", False)]
    found = [None] * len(wanted)
    if ends and wanted:
        upstream = [y.new_tensor(_pattern(y.shape)) for y in ends]
        found = torch.autograd.grad(ends, wanted, upstream, allow_unused=True)
    pairs = zip(wanted, found, strict=True)
    gradients = [array(torch.zeros_like(x) if g is None else g) for x, g in pairs]
    floats = (x for x in (*tensors, *outputs) if torch.is_tensor(x))
    spacings = [
        torch.finfo(x.dtype).eps
        for x in floats
        if x.is_floating_point() or x.is_complex()
    ]
    return _summary(values, gradients, inputs, spacings)
