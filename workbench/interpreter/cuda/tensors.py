"""The function mode that makes tensors look as if they were on a GPU."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.errors import UnsupportedError
from workbench.interpreter import buffers
from workbench.interpreter.cuda import halves, placement, state
from workbench.interpreter.cuda.placement import is_on_gpu, mark

GPU = torch.device("cuda", 0)
_dispatch_mode, _FAKE = torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE
#: From PyTorch 2.12 on.
_REDISPATCH = getattr(torch.overrides, "redispatch_function", None)
#: It takes the simulation, the function, its arguments and its keywords.
Handler = Callable[[state.Simulation, Any, Any, dict[str, Any]], Any]


def _named(owners: tuple[Any, ...], names: str) -> set[Any]:
    found = (getattr(owner, name, None) for owner in owners for name in names.split())
    return {
        each.__get__ if type(each).__name__ == "getset_descriptor" else each
        for each in found
        if each
    }


#: They have nothing to do with devices, and are called often.
_PLAIN = _named(
    (Tensor,),
    "shape dtype ndim requires_grad grad_fn size stride dim numel is_contiguous "
    "element_size __len__ item tolist is_floating_point untyped_storage",
)
_PLAIN |= {torch._C._nn._parse_to, torch.device, torch._C._set_grad_enabled}
#: They take tensors of both kinds. The result is where the first is.
_MIXING = _named(
    (Tensor, torch, functional),
    "copy_ __getitem__ __setitem__ index_put index_put_ view_as reshape_as expand_as resize_as_ "
    "is_same_size is_set_to _has_compatible_shallow_copy_type result_type ctc_loss tensor_split "
    "_pack_padded_sequence _pad_packed_sequence lstm gru rnn_tanh rnn_relu new_tensor module_load",
) | {Tensor.data.__set__, Tensor.backward, torch.autograd.backward}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
#: CUDA's autocast runs them in float32, and the CPU's does not.
_IN_FLOAT32 = _named(
    (Tensor, torch, functional),
    "softmax log_softmax layer_norm group_norm sum prod cumsum cumprod norm normalize logsumexp "
    "exp expm1 log log2 log10 log1p pow __pow__ __rpow__ rsqrt reciprocal __rtruediv__ softplus "
    "acos asin cosh sinh tan erfinv dist cosine_similarity renorm",
)
_UNWRITTEN = _named((Tensor, torch), "empty empty_like empty_strided new_empty new_empty_strided")
#: They may return the memory that they were given.
_SHARING = _named((Tensor, torch), "as_tensor asarray to type_as type")


def asks_for_gpu(device: Any) -> bool:
    if type(device) not in (str, int, torch.device):
        return False
    kind, _, index = (f"cuda:{device}" if type(device) is int else str(device)).partition(":")
    if kind == "cuda" and index not in ("", "0"):
        raise RuntimeError(f"CUDA error: invalid device ordinal. The simulation has no {device}.")
    return kind == "cuda"


def _tensors_in(values: Any) -> Iterator[Any]:
    for each in values:
        if isinstance(each, Tensor):
            yield each
        elif type(each) in (list, tuple) and each and isinstance(each[0], Tensor):
            yield from (part for part in each if isinstance(part, Tensor))


def _lands_on_gpu(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Raise as PyTorch does if it is given tensors of both kinds."""
    on_gpu = on_host = False
    for each in _tensors_in((*args, *kwargs.values()) if kwargs else args):
        if is_on_gpu(each):
            on_gpu = True
        elif not on_host:
            on_host = each.dim() > 0 and each.is_cpu
    if not (on_gpu and on_host):
        return on_gpu
    name = getattr(function, "__name__", "")
    if function in _INDEXING and not is_on_gpu(args[0]):
        indices = args[1] if type(args[1]) is tuple else args[1:2]
        if any(is_on_gpu(each) and each.dim() for each in _tensors_in(indices)):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
    if function in _MIXING or name.startswith(("_foreach", "_fused")):
        return is_on_gpu(next(_tensors_in((*args, *kwargs.values()))))
    if _is_custom_op(function):
        return True
    raise RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, cuda:0 "
        f"and cpu! (when calling {name})"
    )


def _is_custom_op(function: Any) -> bool:
    is_op = type(function) in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    return is_op and not str(function).startswith("aten.")


def _placed(result: Any, source: Any, *, on_gpu: bool) -> Any:
    """Return the result of a move, which never shares its memory with the other device."""
    if isinstance(source, Tensor) and is_on_gpu(source) != on_gpu:
        is_shared = placement.holder_of(result) is placement.holder_of(source)
    else:
        is_shared = on_gpu and isinstance(source, np.ndarray)
    result = result.clone() if is_shared else result
    return mark(result) if on_gpu and not result.is_meta else result


def call(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make any call that has no handler of its own."""
    device, is_pinned = kwargs.get("device"), False
    if simulation.tracks and _dispatch_mode(_FAKE) is not None:  # A fake tensor can be anywhere.
        return function(*args, **kwargs)
    if kwargs and simulation.device:
        on_gpu, is_pinned = asks_for_gpu(device), kwargs.get("pin_memory", False)
        kwargs = kwargs | ({"device": simulation.device} if on_gpu else {})
        kwargs |= {"pin_memory": False} if is_pinned else {}
    if not simulation.tracks:
        return (halves.run if "out_dtype" in kwargs else _run)(function, args, kwargs)
    if device is None:
        on_gpu = _lands_on_gpu(function, args, kwargs)
    if on_gpu and kwargs and type(kwargs.get("generator")) is torch._C.Generator:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if on_gpu and function in _IN_FLOAT32 and torch.is_autocast_enabled("cuda"):
        args = [each.float() if _is_half(each) and "dtype" not in kwargs else each for each in args]
    result = (halves.run if on_gpu and function in halves.FUNCTIONS else _run)(
        function, args, kwargs
    )
    if device is not None and function in _SHARING:
        return _placed(result, args[0] if args else None, on_gpu=on_gpu)
    if on_gpu and function in _UNWRITTEN and not state.is_checking:
        _fill(result)
    return mark(result) if on_gpu else placement.pin(result) if is_pinned else result


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in halves.HALVES


def _fill(tensor: Any) -> None:
    """Fill new memory with a pattern. With all bits set, every kind of float is NaN."""
    if tensor.layout is torch.strided and tensor.dtype is not torch.bool:
        tensor.untyped_storage().fill_(
            0xFF if tensor.is_floating_point() or tensor.is_complex() else 0x47
        )


def _run(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the function.

    A mode is off inside what it handles, but a custom op's Python has to see the GPU too.
    """
    try:
        if _REDISPATCH and _is_custom_op(function):
            with AsIfCuda():
                return _REDISPATCH(function, (), tuple(args), kwargs)
        return function(*args, **kwargs)
    except NotImplementedError as error:
        if "from the 'CPU' backend" not in str(error):
            raise
        name = function if _is_custom_op(function) else getattr(function, "__name__", function)
        raise UnsupportedError(f"{name} is compiled only for CUDA, and needs a real GPU.") from None


def _to(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensor, *rest = args
    if function in (Tensor.cuda, Tensor.cpu):
        device = kwargs.get("device", rest[0] if rest else None)
        device = "cpu" if function is Tensor.cpu else "cuda" if device is None else device
        function, rest, kwargs = (
            Tensor.to,
            [device],
            {k: v for k, v in kwargs.items() if k != "device"},
        )
    if rest and type(rest[0]) in (str, int, torch.device):
        names = ("device", "dtype", "non_blocking", "copy")
        kwargs, rest = kwargs | dict(zip(names, rest, strict=False)), []
    other = next(_tensors_in((*rest, *kwargs.values())), None)
    if other is None or not simulation.tracks:
        return call(simulation, function, (tensor, *rest), kwargs)
    return _placed(function(tensor, *rest, **kwargs), tensor, on_gpu=is_on_gpu(other))


def _type(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensor, kind = args[0], kwargs.get("dtype", args[1] if args[1:] else None)
    if kind is None:
        name = function(tensor)
        return (
            name.replace("torch.", "torch.cuda.")
            if simulation.tracks and is_on_gpu(tensor)
            else name
        )
    if isinstance(kind, torch.dtype) or not (simulation.device and simulation.tracks):
        return call(simulation, function, args, kwargs)
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    return _placed(function(tensor, name.replace(".cuda", "")), tensor, on_gpu=".cuda" in name)


def _data_ptr(_: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    address, storage = function(*args), placement.holder_of(args[0])
    buffers.addressed[storage.data_ptr()] = storage
    return address


def _numpy(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not (simulation.tracks and is_on_gpu(args[0])):
        return function(*args, **kwargs)
    if kwargs.get("force"):
        return function(*args, **kwargs).copy()
    raise TypeError(
        "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to "
        "host memory first."
    )


def _repr(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    text = function(*args, **kwargs)
    if not (simulation.tracks and is_on_gpu(args[0])):
        return text
    suffixes = (text.find(word) for word in ("dtype=", "grad_fn=", "requires_grad="))
    at = min((place for place in suffixes if place >= 0), default=None)
    return (
        f"{text[:-1]}, device='{GPU}')" if at is None else f"{text[:at]}device='{GPU}', {text[at:]}"
    )


def _grad(simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Mark each gradient as being where its tensor is, since autograd makes them out of sight."""
    found = function(*args, **kwargs)
    if not simulation.tracks:
        return found
    pairs = (
        zip(args[1], found, strict=False) if function is torch.autograd.grad else [(args[0], found)]
    )
    for tensor, gradient in pairs:
        if isinstance(tensor, Tensor):
            mark(gradient, on_gpu=is_on_gpu(tensor))
    return found


def _register_hook(
    simulation: state.Simulation, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    tensor, hook = args[0], kwargs.get("hook") or args[1]
    if simulation.tracks and is_on_gpu(tensor):
        return function(tensor, lambda gradient: hook(mark(gradient)))
    return function(tensor, hook)


_HANDLERS: dict[Any, Handler] = {
    **dict.fromkeys((Tensor.to, Tensor.cuda, Tensor.cpu, Tensor.type_as), _to),
    **dict.fromkeys((Tensor.numpy, Tensor.__array__), _numpy),
    **dict.fromkeys((Tensor.grad.__get__, torch.autograd.grad), _grad),
    Tensor.type: _type,
    Tensor.data_ptr: _data_ptr,
    Tensor.__repr__: _repr,
    Tensor.register_hook: _register_hook,
}
#: What each says of a tensor on the GPU.
_ANSWERS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_ANSWERS |= {Tensor.get_device: 0, Tensor.record_stream: None}
_PINNING: dict[Any, Callable[..., Any]] = {
    Tensor.pin_memory: lambda tensor, *_, **__: placement.pin(tensor.clone()),
    Tensor.is_pinned: lambda tensor, *_, **__: placement.is_pinned(tensor),
}


class AsIfCuda(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _PLAIN or (simulation := state.active()) is None:
            return function(*args, **kwargs)
        if function in _ANSWERS:
            if simulation.tracks:
                is_shown = is_on_gpu(args[0])
            else:
                is_shown = bool(simulation.device) or function == Tensor.is_cuda.__get__
                is_shown = is_shown and state.is_shown_to(sys._getframe(1))
            return _ANSWERS[function] if is_shown else function(*args, **kwargs)
        if function in _PINNING and simulation.device:
            return _PINNING[function](*args, **kwargs)
        return _HANDLERS.get(function, call)(simulation, function, args, kwargs)


def is_entered() -> bool:
    return any(
        type(each) is AsIfCuda for each in torch.overrides._get_current_function_mode_stack()
    )


def entered() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if is_entered() else AsIfCuda()


def leave() -> None:
    """Take the mode off this thread's stack, even if others have been entered since."""
    modes = torch.overrides._get_current_function_mode_stack()
    for _ in modes:
        torch.overrides._pop_mode()
    for each in (mode for mode in modes if type(mode) is not AsIfCuda):
        torch.overrides._push_mode(each)
