"""The long way, through ops of PyTorch's dispatcher, which compilers and transforms can see.

Each such op takes a call's tensors, and a key that stands for the rest of it. The key has a digest
of the schema and the infer rule in it and none of the kernel, so a compiled graph, in memory or on
disk, is used again exactly when it still holds. A forward op also returns a token, from which the
backward op finds the revision that ran.
"""

import contextlib
import functools
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.errors import StaleError, UnsupportedError
from workbench.exports import calls
from workbench.exports.calls import Call
from workbench.exports.exported import instance_of, keeps_state, refuse_derivative
from workbench.exports.torch import passes
from workbench.exports.torch.passes import Passes
from workbench.exports.torch.tensors import numpy_dtype, torch_dtype
from workbench.schema.schema import Arity

_library = torch.library.Library("workbench", "FRAGMENT")
_defined: set[str] = set()
_registering, _patching = threading.Lock(), threading.RLock()
_numpy_broadcast_shapes = np.broadcast_shapes


@dataclass
class Site:
    function: Passes
    outline: str
    call: Call
    #: The places of the tensors that are written to.
    mutated: list[int]

    def merge(self, written: Sequence[Any], read: Sequence[Any]) -> list[Any]:
        tensors = list(read)
        for index, tensor in sorted(
            zip(self.mutated, written, strict=True), key=lambda pair: pair[0]
        ):
            tensors.insert(index, tensor)
        return tensors


class _Latest(threading.local):
    #: The length of each output of this thread's last forward op, which a flat list cannot tell.
    counts: list[int]


_sites: "weakref.WeakValueDictionary[str, Site]" = weakref.WeakValueDictionary()
_latest = _Latest()


def plan(
    function: Any, call: Call, tensors: list[Any], mark: str = ""
) -> tuple[Any, tuple[Any, ...]]:
    """The dispatcher op for a call, and its arguments."""
    instance = function._instance()
    program, name = instance.program, function.__name__
    outline, schema = function._outline(program), program.definition.schema
    if not schema.mutates:
        op = _forward_op(name, keeps_state(program.definition))
        return op, (tensors, _key(function, outline, call, [], mark))
    places = call.places(instance, [numpy_dtype(tensor.dtype) for tensor in tensors])
    mutated, count = places.mutated(), len(schema.outputs)
    if any(port.arity is not Arity.ONE for port in schema.outputs):
        count = sum(map(len, places.infer([tensor.shape for tensor in tensors], "tracing")))
    written = [tensors[index] for index in mutated]
    read = [tensor for index, tensor in enumerate(tensors) if index not in mutated]
    return _in_place_op(name, count), (written, read, _key(function, outline, call, mutated, mark))


def _key(function: Any, outline: str, call: Call, mutated: list[int], mark: str) -> str:
    key = f"{function._number} {outline[:16]} {call.key()[:20]}{mark}"
    site = _sites.setdefault(key, Site(function, outline, call.kept(), mutated))
    if mark or torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        function._traced_sites[key] = site  # A graph may ask for it at any time.
    else:
        function._recent_sites.append(site)
    return key


def run(
    function: Any, call: Call, tensors: list[Any], mark: str = ""
) -> tuple[list[int], Sequence[Any]]:
    op, arguments = plan(function, call, tensors, mark)
    if len(arguments) == 3:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            passes.require_backward(function._instance(), [])
        outputs = _listed(op(*arguments))
    elif torch._C._are_functorch_transforms_active():  # They cannot see into an autograd kernel.
        outputs = _Forward.apply(op, arguments[-1], *tensors)
    else:
        outputs = op(*arguments)
    return _latest.counts, outputs[:-1]


def run_backward(
    function: Any,
    call: Call,
    token: Any,
    counts: list[int],
    saved: Sequence[Any],
    upstream: Sequence[Any],
) -> list[Any]:
    return _gradients(_key(function, "", call, [], ""), token, counts, saved, upstream)


def _define(name: str, signature: str, real: Any, fake: Any, *, has_token: bool = True) -> Any:
    """Only profiles and messages need ops of different names to be separate."""
    name = re.sub(r"^(?=\d|_)|\W", "op_", name, flags=re.ASCII)
    with _registering:
        while name in _defined:
            name += "_"
        _defined.add(name)
    _library.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, real, "CompositeExplicitAutograd")
    op = getattr(torch.ops.workbench, name).default
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, functools.partial(_looped, op, has_token), lib=_library)
    return op


@functools.cache
def _forward_op(name: str, ordered: bool) -> Any:
    op = _define(
        name + "_ordered" * ordered, "(Tensor[] inputs, str key) -> Tensor[]", _real, _fake
    )
    _library.impl(op, functools.partial(_autograd, op), "Autograd")
    if ordered:  # Otherwise a compiler may drop or reorder its calls.
        torch.library._register_effectful_op(op, torch.library.EffectType.ORDERED, lib=_library)
    return op


@functools.cache
def _in_place_op(name: str, outputs: int) -> Any:
    """The compiler takes an op that writes only if it has a fixed number of results."""

    def merging(kernel: Any) -> Any:
        def run(written: list[Any], read: list[Any], key: str) -> Any:
            results = kernel(_sites[key].merge(written, read), key)
            return tuple(results) if outputs else results[0]

        return run

    returns = ", ".join(["Tensor"] * (outputs + 1))
    signature = f"(Tensor(a!)[] written, Tensor[] read, str key) -> ({returns})"
    return _define(f"{name}_in_place_{outputs}", signature, merging(_real), merging(_fake))


@functools.cache
def _backward_op(name: str) -> Any:
    tensors = "Tensor token, Tensor[] inputs, Tensor[] outputs, Tensor[] upstream"
    signature = f"({tensors}, int[] counts, str key) -> Tensor[]"
    return _define(f"{name}_backward", signature, _real_backward, _fake_backward, has_token=False)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _real(tensors: list[Any], key: str) -> list[Any]:
    site = _sites[key]
    function, outline, call = site.function, site.outline, site.call
    if function._outline(function._instance().program) != outline:
        raise StaleError(
            f"[{function.__name__}] its schema or infer rule has changed since this graph was "
            "traced. Trace it again, or call the compiled function once more."
        )
    instance, result = function._forward(call, tensors)
    _latest.counts, outputs = passes.flattened(instance, result)
    given = set(map(id, tensors))  # An op of the dispatcher may not return its input.
    dense = [
        y.clone(memory_format=torch.contiguous_format) if id(y) in given else y.contiguous()
        for y in outputs
    ]
    return [*dense, passes.new_token(instance)]


def _fake(tensors: list[Any], key: str) -> list[Any]:
    function, call = _sites[key].function, _sites[key].call
    places = call.places(function._instance(), [numpy_dtype(tensor.dtype) for tensor in tensors])
    with _broadcasting_symbols():
        specs = places.infer([tensor.shape for tensor in tensors], "tracing")
    _latest.counts = [len(port) for port in specs]
    device = tensors[0].device if tensors else "cpu"

    def empty(shape: Any, dtype: Any) -> Any:
        sizes = [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape]
        return torch.empty(sizes, dtype=dtype, device=device)

    outputs = [empty(spec.shape, torch_dtype(spec.dtype)) for port in specs for spec in port]
    return [*outputs, empty((), torch.int64)]


@contextlib.contextmanager
def _broadcasting_symbols() -> Iterator[None]:
    """NumPy's function, which most infer rules use, would fix each dynamic dimension."""

    def broadcast_shapes(*shapes: Any) -> Any:
        dims = (dim for shape in shapes if isinstance(shape, tuple) for dim in shape)
        symbolic = any(isinstance(dim, torch.SymInt) for dim in dims)
        return (
            tuple(torch.broadcast_shapes(*shapes)) if symbolic else _numpy_broadcast_shapes(*shapes)
        )

    with _patching:
        before, np.broadcast_shapes = np.broadcast_shapes, broadcast_shapes
        try:
            yield
        finally:
            np.broadcast_shapes = before


def _real_backward(
    token: Any,
    inputs: list[Any],
    outputs: list[Any],
    upstream: list[Any],
    counts: list[int],
    key: str,
) -> list[Any]:
    site = _sites[key]
    instance = instance_of(int(token), site.function.__name__)
    found = passes.backward(site.call, instance, counts, inputs, outputs, upstream)
    pairs = ((x, g) for x, g in zip(inputs, found, strict=True) if passes.is_differentiable(x))
    return [x.new_zeros(x.shape) if g is None else g.contiguous() for x, g in pairs]


def _fake_backward(token: Any, inputs: list[Any], *_: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in inputs if passes.is_differentiable(x)]


def _listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _looped(op: Any, has_token: bool, info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
    """The `vmap` rule. An empty batch still has to give shapes, so it runs once on meta tensors."""

    def item(index: int, value: Any, dim: Any) -> Any:
        if isinstance(value, list):
            return [
                item(index, *pair) for pair in zip(value, dim or [None] * len(value), strict=True)
            ]
        if isinstance(value, torch.Tensor) and not info.batch_size:
            shape = [size for axis, size in enumerate(value.shape) if axis != dim]
            return value.new_empty(shape, device="meta")
        return value if dim is None else value.select(dim, index)

    if op._schema.is_mutable and None in (dims[0] or [None] * len(arguments[0])):
        raise UnsupportedError(
            f"[{_sites[arguments[-1]].function.__name__}] under vmap, a tensor that it writes to "
            "has to be batched too."
        )
    runs = [
        _listed(op(*item(index, list(arguments), dims))) for index in range(info.batch_size or 1)
    ]
    count = len(runs[0]) - has_token
    if info.batch_size:
        stacked = [torch.stack([outputs[i] for outputs in runs]) for i in range(count)]
    else:
        stacked = [torch.empty(0, *y.shape, dtype=y.dtype) for y in runs[0][:count]]
    results, places = [*stacked, *runs[0][count:]], [0] * count + [None] * has_token
    if str(op._schema.returns[0].type) != "Tensor":
        return results, places
    return (tuple(results), tuple(places)) if count else (results[0], None)


def _autograd(op: Any, tensors: list[Any], key: str) -> list[Any]:
    wanted = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if wanted or torch.autograd.forward_ad._current_level >= 0:
        return list(_Forward.apply(op, key, *tensors))
    return list(_Forward.forward(op, key, *tensors))


def _gradients(
    key: str, token: Any, counts: list[int], saved: Sequence[Any], upstream: Sequence[Any]
) -> list[Any]:
    inputs = saved[: len(saved) - len(upstream)]
    filled = [
        torch.zeros_like(y) if g is None else g
        for y, g in zip(saved[len(inputs) :], upstream, strict=True)
    ]
    found = iter(_Backward.apply(key, tuple(counts), token, *saved, *filled))
    return [next(found) if passes.is_differentiable(x) else None for x in inputs]


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        refuse_derivative(ctx.op, "forward-mode derivative (jvp)")


class _Forward(_Opaque):
    @staticmethod
    def forward(op: Any, key: str, *tensors: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(op(list(tensors), key))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        (_, ctx.key, *tensors), (*outputs, token) = inputs, output
        site = ctx.site = _sites[ctx.key]  # It has to last until the backward pass.
        ctx.counts, ctx.op = _latest.counts, site.function.__name__
        if any(ctx.needs_input_grad):
            instance, dtypes = site.function._instance(), [numpy_dtype(t.dtype) for t in tensors]
            passes.require_backward(instance, outputs)
            site.call.places(instance, dtypes).require_inputs(ctx.needs_input_grad[2:])
        ctx.save_for_backward(token, *tensors, *outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        token, *saved = ctx.saved_tensors
        return None, None, *_gradients(ctx.key, token, ctx.counts, saved, upstream[:-1])


class _Backward(_Opaque):
    """It is there to refuse a second derivative, which would otherwise pass for zero."""

    @staticmethod
    def forward(key: str, counts: tuple[int, ...], token: Any, *tensors: Any) -> tuple[Any, ...]:
        total = sum(counts)
        groups = calls.nested([len(tensors) - 2 * total, total, total], tensors)
        op = _backward_op(_sites[key].function.__name__)
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(op(token, *groups, list(counts), key))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.op = _sites[inputs[0]].function.__name__

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        refuse_derivative(ctx.op, "second derivative")
