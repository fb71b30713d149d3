"""Ops written in PyTorch: their arrays, and the kinds of target."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MethodType
from typing import Any

import torch

from workbench.errors import UnsupportedError
from workbench.hosted import modules
from workbench.hosted.torch_compiling import TorchCompiling
from workbench.hosted.torch_gradients import TorchGradients
from workbench.hosted.trees import unused
from workbench.libraries import nesting
from workbench.libraries.torch import copies, numpy_dtype
from workbench.schema.dtypes import Array

_CustomOp = torch.library.CustomOpDef


def _is_function(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, torch.autograd.Function)


def _schema(target: Any) -> Any:
    overload = target._opoverload if isinstance(target, _CustomOp) else target
    return overload._schema if isinstance(overload, torch._ops.OpOverload) else None


class _Torch(TorchGradients, TorchCompiling):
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

    def export(self, op: Any) -> Any:
        from workbench.exports.torch.function import export

        return export(op)


def _parameter(argument: Any) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.KEYWORD_ONLY if argument.kwarg_only else kinds.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else kinds.empty
    return inspect.Parameter(unused(argument.name, ()), kind, default=default)


HOST = _Torch()
