"""The runner of ops that are written in PyTorch."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.calls.call import Call, Tensor, dense, storage_of
from workbench.calls.hosted import HostedRunner
from workbench.calls.runner import REFERENCE, Arrays, Live, outputs_in, strides_of
from workbench.code import wrappers
from workbench.interpreter.cuda import state
from workbench.libraries.nesting import Joiner
from workbench.libraries.torch import from_host, near_offsets, numpy_dtype, to_host, torch_dtype
from workbench.runtime import isolation, looking
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec

_Function = torch.autograd.Function


class Declarations(NamedTuple):
    """What a custom op says of itself. A pickled one no longer does."""

    fake: Any = None
    writes: tuple[str, ...] = ()
    is_custom_op: bool = False

    @staticmethod
    def of(host: Any, code: Any) -> "Declarations":
        if not host.is_opaque(code):
            return Declarations()
        return Declarations(wrappers.fake_function(code), tuple(host.may_write(code, {})[0]), True)


class _Intermediate(_Function):  # type: ignore[misc, valid-type]
    """The same memory, as results of earlier layers. Unlike leaves, those may be written to."""

    @staticmethod
    def forward(ctx: Any, *leaves: Any) -> tuple[Any, ...]:
        ctx.set_materialize_grads(False)
        return tuple(each.detach() for each in leaves)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return gradients


class _Loss(_Function):  # type: ignore[misc, valid-type]
    """A scalar whose gradients are those very tensors. Passing them to `grad` imports SymPy."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Any], *outputs: Any) -> Any:
        ctx.upstream = upstream
        return torch.zeros((), device=outputs[0].device)

    @staticmethod
    def backward(ctx: Any, _: Any) -> tuple[Any, ...]:
        return None, *ctx.upstream


class TorchRunner(HostedRunner):
    library = "torch"
    layouts = ("transposed", "sliced", "padded", "offset", "zero-stride")
    dtypes = ("float64", "float32", "float16", "bfloat16")
    refusals = (RuntimeError, IndexError, ZeroDivisionError)
    has_backward = differentiates = True

    def __init__(
        self, *given: Any, declarations: Declarations | None = None, allocator: Any = None
    ) -> None:
        super().__init__(*given)
        self._allocator = allocator
        self.declarations = declarations or Declarations.of(self.host, self.target.code)
        self.may_alias = not self.declarations.is_custom_op
        self._filling: tuple[int, set[int]] | None = None
        self._dirty: list[Any] = []
        self._has_seeded = False

    def carried(self) -> dict[str, Any]:
        frontend = sys.modules.get("triton") and import_module("workbench.interpreter.frontend")
        allocator = self._allocator or (frontend and frontend.allocator())
        return {"declarations": self.declarations, "allocator": allocator}

    def writable(self, call: Call) -> set[str]:
        names = {*self.declarations.writes} & {*call.arguments}
        return super().writable(call) | {label for name in names for label in call.labels_in(name)}

    def _describe(self, array: Any) -> tuple[Tensor, object]:
        if array.is_meta:  # It stands for a tensor that is too large to make.
            values = np.broadcast_to(np.zeros((), numpy_dtype(array.dtype)), array.shape)
            return Tensor.of(values, device="meta"), None
        if problem := self.host.misfit(array):
            raise TypeError(problem)
        with torch.inference_mode(False):  # Of a copy, since a tensor that NumPy views cannot grow.
            copy = torch.empty(array.shape, dtype=array.dtype).copy_(array.detach())
        tensor = Tensor.of(
            to_host(copy),
            strides=strides_of(array.shape, array.stride()),
            offset=near_offsets([array])[0] if array.numel() else 0,
            device=str(array.device),
            requires_grad=array.requires_grad,
        )
        is_exact = tensor.offset == array.storage_offset() and array.numel()
        return tensor, (array.untyped_storage().data_ptr(), array.dtype) if is_exact else None

    def _dense(self, tensor: Tensor) -> Any:
        device, dtype = tensor.device or "cpu", torch_dtype(tensor.dtype)
        if device == "meta":
            return torch.empty(tensor.shape, dtype=dtype, device=device)
        values = from_host(np.require(tensor.values, None, ["C", "W"])).view(tensor.shape)
        return values.to(
            device, dtype, copy=not tensor.is_spare, memory_format=torch.contiguous_format
        )

    def _views(self, tensors: list[Tensor]) -> list[Any]:
        memory = from_host(storage_of(tensors)).to(tensors[0].device or "cpu", copy=True)
        views = (memory.as_strided(t.shape, t.strides or dense(t.shape), t.offset) for t in tensors)
        return [each.detach() for each in views]

    def build(self, tensors: Mapping[str, Tensor]) -> Arrays:
        made = super().build(tensors)
        for label, tensor in tensors.items():
            if tensor.role == "parameter":
                made[label] = torch.nn.Parameter(made[label], tensor.requires_grad)
        return made

    def to_host(self, array: Any) -> Array:
        if not isinstance(array, torch.Tensor):
            return super().to_host(array)
        array = array.cfloat() if array.dtype is torch.complex32 else array  # NumPy has none.
        return to_host(array.detach() if array.layout is torch.strided else array.to_dense())

    def device_of(self, array: Any) -> Any:
        return str(array.device)

    def shares_memory(self, one: Any, other: Any) -> bool:
        both = [each for each in (one, other) if isinstance(each, torch.Tensor) and each.numel()]
        return len(both) == 2 and len({each.untyped_storage().data_ptr() for each in both}) == 1

    def settings(self) -> Any:
        return (
            torch.get_default_dtype(),
            torch.get_float32_matmul_precision(),
            torch.backends.cudnn.allow_tf32,
            torch.are_deterministic_algorithms_enabled(),
        )

    def configure(self, settings: Any) -> None:
        dtype, precision, torch.backends.cudnn.allow_tf32, is_deterministic = settings
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(precision)
        if is_deterministic:
            torch.use_deterministic_algorithms(True)

    def take_over(self) -> None:
        super().take_over()
        self._modes = contextlib.ExitStack()  # A fork has those of the thread that made it.
        self._modes.enter_context(torch.inference_mode(False))
        torch.set_autocast_enabled("cpu", False)
        state.is_checking = True
        if self._allocator:
            import_module("triton").set_allocator(self._allocator)
        if state.whole or not state.has_real_gpu():
            # The CPU's fused attention damages the heap when the keys and values differ in length.
            torch.backends.cuda.enable_flash_sdp(False)
        for name in ("empty", "empty_like", "empty_strided"):
            setattr(torch, name, self._filled(getattr(torch, name)))
        for name in ("new_empty", "new_empty_strided"):
            setattr(torch.Tensor, name, self._filled(getattr(torch.Tensor, name)))
        context = torch.autograd.function.FunctionCtx
        mark_dirty = context.mark_dirty

        def noting(ctx: Any, *tensors: Any) -> None:
            self._dirty += tensors
            mark_dirty(ctx, *tensors)

        context.mark_dirty = noting
        manual_seed = torch.manual_seed

        def seeding(seed: int) -> Any:
            self._has_seeded = True  # It may also put the generator back, which hides its draws.
            return manual_seed(seed)

        torch.manual_seed = seeding

    def _filled(self, make: Callable[..., Any]) -> Callable[..., Any]:
        def empty(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            if torch.compiler.is_compiling() or self._filling is None:
                return made
            if type(made) is torch.Tensor and made.layout is torch.strided and not made.is_meta:
                value, fresh = self._filling
                with contextlib.suppress(RuntimeError):  # Some dtypes cannot be filled.
                    made.data.fill_(value)
                    fresh.add(made.untyped_storage().data_ptr())
            return made

        return functools.wraps(make, updated=())(empty)

    @contextlib.contextmanager
    def new_memory(self, value: int, fresh: set[int]) -> Iterator[None]:
        self._filling = value, fresh
        try:
            yield
        finally:
            self._filling = None

    @contextlib.contextmanager
    def _on_devices(self, call: Call) -> Iterator[None]:
        """A device's errors belong to the code that caused them, and some end its context."""
        used = {t.device for t in call.tensors.values() if str(t.device).startswith("cuda")}
        try:
            yield
        finally:
            try:
                for device in used:
                    torch.cuda.synchronize(device)
            except RuntimeError as error:
                isolation.give_up(str(error).partition("\n")[0])

    def _forward(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> tuple[Live, Arrays]:
        """Return the call, and the leaf behind each input that needs a gradient."""
        if after is None:
            looking.drop_stand_ins()
            self._let_go(call)
        arrays, tensors = self.build(call.tensors), call.tensors
        if wanted is None:
            is_training = any(t.requires_grad and not t.is_own for t in tensors.values())
            wanted = [k for k, t in tensors.items() if t.requires_grad and is_training]
        wanted = [label for label in wanted if not tensors[label].same]
        leaves = {
            k: v.requires_grad_(k in wanted) for k, v in arrays.items() if not tensors[k].same
        }
        moved = [label for label in wanted if tensors[label].role != "parameter"]
        generators = [torch.default_generator]
        generators += torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        states = [each.manual_seed(0).get_state() for each in generators]
        self._dirty, self._has_seeded = [], False
        with torch.set_grad_enabled(bool(wanted)), self._on_devices(call), _autocast(call):
            if moved:
                arrays |= zip(moved, _Intermediate.apply(*map(leaves.get, moved)), strict=True)
            arrays = {label: arrays[each.same or label] for label, each in tensors.items()}
            function, module = self.prepare(call, kernel, arrays, after and after.instance)
            live = Live(arrays, outputs_in(function()), instance=module)
        live.dirty = {k for k, v in arrays.items() if any(v is each for each in self._dirty)}
        live.is_random = self._has_seeded or not all(
            map(torch.equal, states, (g.get_state() for g in generators))
        )
        live.differentiable = [k for k, y in live.outputs.items() if getattr(y, "requires_grad", 0)]
        return live, {label: leaves[label] for label in wanted}

    def _let_go(self, call: Call) -> None:
        """Free the last call's large weights, which its module holds, before making more."""
        if self._in_place and call.module and call.elements > 2**18:
            Joiner(dict.fromkeys(call.tensors), in_place=True).join(call.module)
            gc.collect()

    def start(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> Live:
        live, leaves = self._forward(call, kernel, wanted, after)
        outputs = live.outputs

        def pullback(upstream: Arrays) -> Arrays:
            with torch.enable_grad(), self._on_devices(call):
                loss = _Loss.apply(list(upstream.values()), *map(outputs.get, upstream))
                found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
            return dict(zip(leaves, found, strict=True))

        live.pullback = pullback if wanted else None
        live.has_custom_backward = bool(wanted and _functions_behind(live))
        return live

    def declared(self, call: Call) -> tuple[str, list[Spec]] | None:
        if "infer" in self.target.rules or not self.declarations.fake:
            return super().declared(call)
        args, kwargs = self.arguments(call.each(lambda t: Tensor(t.values, t.dtype, device="meta")))
        try:
            result = self.declarations.fake(*args, **kwargs)
        except RuntimeError:  # It asks for a size that depends on values.
            return None
        tensors = (each for each in outputs_in(result).values() if isinstance(each, torch.Tensor))
        return "the fake function", [Spec(y.shape, numpy_dtype(y.dtype)) for y in tensors]

    def second_derivative(
        self, call: Call, kernel: str, upstream: Mapping[str, Tensor], along: Mapping[str, Tensor]
    ) -> Arrays | None:
        live, leaves = self._forward(call, kernel, list(along))
        # `once_differentiable` objects only if the upstream gradient needs a gradient too.
        given = [each.requires_grad_() + 0 for each in self.build(upstream).values()]
        with torch.enable_grad():
            loss = sum((live.outputs[k] * g).sum() for k, g in zip(upstream, given, strict=True))
            first = torch.autograd.grad(
                loss, [*leaves.values()], None, True, True, allow_unused=True
            )
            pairs = zip(first, self.build(along).values(), strict=True)
            terms = [(g * v).sum() for g, v in pairs if g is not None and g.requires_grad]
            if terms:
                torch.stack(terms).sum().backward()
        return {k: torch.zeros_like(x) if x.grad is None else x.grad for k, x in leaves.items()}

    def jvp(self, call: Call, kernel: str, along: Mapping[str, Tensor]) -> Arrays | None:
        functions = _functions_behind(self._forward(call, kernel, list(along))[0])
        if all(each.jvp is _Function.jvp for each in functions):
            return None
        forward_ad, arrays = torch.autograd.forward_ad, self.build(call.tensors)
        with torch.no_grad(), forward_ad.dual_level():
            arrays |= {k: forward_ad.make_dual(arrays[k], v) for k, v in self.build(along).items()}
            found = outputs_in(self.prepare(call, kernel, arrays)[0]())
            tensors = {k: y for k, y in found.items() if isinstance(y, torch.Tensor)}
            return {k: forward_ad.unpack_dual(y).tangent for k, y in tensors.items()}

    def device_uses_tf32(self, call: Call, kernel: str) -> bool:
        """Triton uses it by default. For PyTorch's own ops, switching it off has to matter."""
        if state.whole or not any(str(t.device).startswith("cuda") for t in call.tensors.values()):
            return False
        if kernel != REFERENCE and self.is_bare(kernel):
            return True
        settings, results = self.settings(), []
        for trial in (settings, (settings[0], "highest", False, False)):
            self.configure(trial)
            try:
                outputs = self.start(call, kernel, None).outputs.values()
            finally:
                self.configure(settings)
            results.append([self.to_host(y).tobytes() for y in outputs if y is not None])
        return results[0] != results[1]


def _functions_behind(live: Live) -> set[Any]:
    """Return the op's `autograd.Function`s that its outputs come from."""
    nodes, seen = [getattr(y, "grad_fn", None) for y in live.outputs.values()], set()
    for node in nodes:  # It grows.
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    return set(map(wrappers.function_of_node, seen)) - {None, _Intermediate}


def _autocast(call: Call) -> Any:
    if not call.autocast:
        return contextlib.nullcontext()
    device = next((str(each.device) for each in call.tensors.values() if each.device), "cpu")
    return torch.autocast(device.partition(":")[0], getattr(torch, call.autocast))
