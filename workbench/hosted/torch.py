"""Ops written in PyTorch."""

import contextlib
import functools
import inspect
import logging
import re
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import MethodType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.errors import UnsupportedError
from workbench.hosted import graphs, modules
from workbench.hosted.hosts import Backward, Flat, Host
from workbench.hosted.trees import unused
from workbench.libraries import nesting
from workbench.libraries.torch import copies, in_backward, numpy_dtype, torch_dtype
from workbench.runtime import isolation
from workbench.schema.dtypes import Array
from workbench.schema.rules import wanting

_CustomOp = torch.library.CustomOpDef
_NO_DERIVATIVE = re.compile(
    r"no autograd formula|derivative for .* is not implemented|must implement"
)
_calls: "weakref.WeakValueDictionary[str, Callable[..., Any]]" = weakref.WeakValueDictionary()
_modules: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def _is_function(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, torch.autograd.Function)


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _schema(target: Any) -> Any:
    overload = target._opoverload if isinstance(target, _CustomOp) else target
    return overload._schema if isinstance(overload, torch._ops.OpOverload) else None


class _Torch(Host):
    name, title, differentiates = "torch", "PyTorch", True

    def is_input(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def misfit(self, array: Any) -> str:
        if torch.nn.parameter.is_lazy(array):
            return "it has no values until its lazy module has been called"
        kinds = {"nested": array.is_nested, "quantized": array.is_quantized, "meta": array.is_meta}
        kinds["sparse"] = array.layout is not torch.strided
        kinds["fake"] = isinstance(array, torch._subclasses.FakeTensor)
        try:
            numpy_dtype(array.dtype)
        except UnsupportedError:
            kinds[str(array.dtype)] = True
        return next((f"it is a {kind} tensor" for kind, holds in kinds.items() if holds), "")

    def copy(self, array: Any) -> Any:
        return copies([array.detach()])[0]

    def copy_all(self, value: Any, *, detached: bool = False) -> Any:
        def copy(tensors: list[Any]) -> list[Any]:
            is_kept = (not detached or isinstance(t, torch.nn.Parameter) for t in tensors)
            return copies([t if k else t.detach() for t, k in zip(tensors, is_kept, strict=True)])

        return nesting.copied(value, self.is_input, copy)

    def private_copy(self, target: Any) -> Any:
        if (module := modules.of(target)) is None:
            return target

        def copy_state(tensors: list[Any]) -> list[Any]:
            return [t if isinstance(t, torch.nn.Parameter) else self.copy(t) for t in tensors]

        copy = nesting.copied(module, self.is_input, copy_state)
        return MethodType(target.__func__, copy) if type(target) is MethodType else copy

    def device(self, array: Any) -> Any:
        return array.device

    def from_host(self, array: Array, device: Any) -> Any:
        tensor = self.library.from_host(array)
        return tensor if device is None or device.type == "cpu" else tensor.to(device)

    def wait(self, arrays: Sequence[Any]) -> None:
        for device in {each.device for each in arrays if not each.is_cpu}:
            torch.accelerator.synchronize(device)

    def unwrap(self, target: Any) -> Any:
        if _is_function(getattr(target, "__self__", None)):
            return target.__self__
        if isinstance(target, torch._ops.OpOverloadPacket) and target.overloads() == ["default"]:
            target = target.default
        if isinstance(target, torch._ops.OpOverload):
            return torch._library.custom_ops.OPDEFS.get(target._name, target)
        return target

    def name_of(self, target: Any) -> str:
        schema = _schema(target)
        return str(schema.name.partition("::")[2]) if schema else super().name_of(target)

    def signature(self, target: Any) -> inspect.Signature:
        if _is_function(target):
            has_ctx = target.setup_context is torch.autograd.Function.setup_context
            signature = super().signature(target.forward)
            first, *rest = parameters = list(signature.parameters.values())
            takes_ctx = has_ctx and first.kind is not first.VAR_POSITIONAL
            return signature.replace(parameters=rest if takes_ctx else parameters)
        if isinstance(target, torch._ops.OpOverload):
            return inspect.Signature(list(map(_parameter, target._schema.arguments)))
        inner = target.forward if isinstance(target, torch.nn.Module) else target
        return super().signature(target._init_fn if isinstance(target, _CustomOp) else inner)

    def callable(self, target: Any) -> Any:
        return (
            (lambda *args, **kwargs: target.apply(*args, **kwargs))
            if _is_function(target)
            else target
        )

    def is_module(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module)

    def settings(self, target: Any) -> Any:
        if (module := modules.of(target)) is None:
            return None
        return [type(each).__qualname__ for each in module.modules()], modules.numbers(module)

    def own_arrays(self, target: Any) -> dict[str, Any]:
        return modules.arrays(modules.of(target))

    def extras(self, target: Any) -> dict[str, Any]:
        return {} if (module := modules.of(target)) is None else modules.members(module)

    def with_own(self, target: Any, own: Mapping[str, Any], call: Callable[[], Any]) -> Any:
        return modules.with_arrays(modules.of(target), own, call)

    def may_write(self, target: Any, given: Mapping[str, Any]) -> tuple[list[str], bool]:
        if schema := _schema(target):
            return [each.name for each in schema.arguments if each.is_write], False
        if _is_function(target):
            return [], False
        by_convention = re.search(r"[a-z]_$", self.name_of(target)) or "out" in given
        flagged = given.get("inplace") or getattr(target, "inplace", False)
        return self.state(target, given), bool(by_convention or flagged)

    def state(self, target: Any, given: Mapping[str, Any]) -> list[str]:
        buffers = () if (module := modules.of(target)) is None else dict(module.named_buffers())
        return [*buffers, *(name for name in given if name.startswith("running_"))]

    def is_opaque(self, target: Any) -> bool:
        return isinstance(target, _CustomOp)

    @contextlib.contextmanager
    def looking(self, arrays: Sequence[Any], autocast: str = "") -> Iterator[None]:
        generators = [torch.default_generator]
        generators += torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        with torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as stack:
            for device in ("cpu", "cuda")[: 1 + torch.cuda.is_initialized()] if autocast else ():
                stack.enter_context(torch.autocast(device, getattr(torch, autocast)))
            for generator in generators:
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(0)
            yield

    def autocast(self) -> str:
        device = next(filter(torch.is_autocast_enabled, ("cuda", "cpu")), None)
        return str(torch.get_autocast_dtype(device)).removeprefix("torch.") if device else ""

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

    def specs(self, function: Flat, specs: Sequence[Any], device: Any) -> list[tuple[Any, Any]]:
        from torch.fx.experimental.symbolic_shapes import ShapeEnv
        from torch.utils._python_dispatch import _disable_current_modes

        def run() -> list[Any]:
            return function(
                [torch.empty(s.shape, dtype=torch_dtype(s.dtype), device=device) for s in specs]
            )

        symbolic = any(type(size) is not int for spec in specs for size in spec.shape)
        with torch.no_grad(), _quiet_fakes():
            if symbolic:  # A compiler is tracing, under a fake mode of its own.
                from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

                with disable_proxy_modes_tracing():
                    return [(tuple(y.shape), numpy_dtype(y.dtype)) for y in run()]
            with _disable_current_modes():
                mode = torch._subclasses.FakeTensorMode(
                    shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True
                )
                with mode:
                    outputs = run()
        shapes = (tuple(n if type(n) is int else None for n in y.shape) for y in outputs)
        return [(shape, numpy_dtype(y.dtype)) for shape, y in zip(shapes, outputs, strict=True)]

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

    def export(self, op: Any) -> Any:
        from workbench.exports.torch.function import export

        return export(op)

    def traceable(
        self, target: Any, call: Callable[..., Any], digest: str, direct: Any
    ) -> Callable[..., Any]:
        _calls[key := f"{digest} {id(call)}"] = call
        is_compiling, is_method = torch.compiler.is_dynamo_compiling, target.is_method
        # Importing the compiler takes seconds, which a check's worker would pay each time.
        is_spared = isolation.is_worker() and "torch._dynamo" not in sys.modules
        in_graph, remember = (_call_by_key, _remember) if is_spared else _for_dynamo()
        fixed, own_of = modules.of(target.code), modules.arrays if direct else modules.operands

        def run(*args: Any, **kwargs: Any) -> Any:
            module = args[0] if is_method else fixed
            if not is_compiling():
                if torch.jit.is_tracing():
                    raise UnsupportedError(
                        f"[{target.name}] torch.jit.trace cannot record an added kernel or a "
                        "Triton launch. Call op.release() or op.use('python') first, or use "
                        "torch.compile."
                    )
                return call(args, kwargs, own_of(module), False)
            if direct and any(isinstance(each, torch.Tensor) and each.is_cuda for each in args):
                return direct(*args, **kwargs)
            # Dynamo guards the module's numbers because they are passed.
            numbers = [] if module is None else modules.numbers(module)
            first = remember(module) if is_method else 0
            return in_graph(key, first, args[is_method:], kwargs, own_of(module), numbers)

        return run

    def marked(self, function: Callable[..., Any], fingerprint: Any) -> Callable[..., Any]:
        """Put the revision's digest into the compiled graph.

        A graph only names a custom op, so a cache on disk would serve its old backward.
        """
        if isolation.is_worker() or not any(
            isinstance(each, _CustomOp) for each, _ in fingerprint.snapshot.objects.values()
        ):
            return function
        digest, in_graph = fingerprint.digest, _for_dynamo()[0]

        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                in_graph(digest)
            return function(*args, **kwargs)

        return run

    def announce_edit(self) -> None:
        if "torch._dynamo" in sys.modules:
            from workbench.exports.torch.function import allow_more_recompiles

            allow_more_recompiles()


def _call_by_key(key: str, module: int = 0, *call: Any) -> Any:
    if not call:
        return torch.empty(0)
    args, kwargs, own, _ = call
    tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
    traced = any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in tensors)
    return _calls[key]((_modules[module], *args) if module else args, kwargs, own, traced)


def _remember(module: Any) -> int:
    _modules[id(module)] = module
    return id(module)


@functools.cache
def _for_dynamo() -> tuple[Any, Any]:
    """Return two functions that Dynamo does not trace.

    The compiler's next stage traces the first.
    """
    compiler = torch.compiler
    return compiler.allow_in_graph(_call_by_key), compiler.assume_constant_result(_remember)


@contextlib.contextmanager
def _quiet_fakes() -> Iterator[None]:
    """Silence the fake mode, which logs each error that it raises."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


def _parameter(argument: Any) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.KEYWORD_ONLY if argument.kwarg_only else kinds.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else kinds.empty
    return inspect.Parameter(unused(argument.name, ()), kind, default=default)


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


HOST = _Torch()
