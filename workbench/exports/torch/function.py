"""What `wb.to_torch` returns, and how it chooses a way for each call."""

import itertools
import types
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import is_grad_enabled
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from workbench import errors
from workbench.exports.calls import Call, Slot
from workbench.exports.torch import dispatched, eager, passes, sites
from workbench.exports.torch.passes import Passes
from workbench.libraries.torch import numpy_dtype
from workbench.schema.schema import nested

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_SCALARS = {int, float, bool, str, type(None)}
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_JUST_TENSORS = Call(None, {})
_TRACED = torch.Tensor, torch.SymInt
_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}
_numbers = itertools.count()
_functions: "weakref.WeakValueDictionary[int, TorchFunction]" = weakref.WeakValueDictionary()
_traced_calls = Counter[str]()


def export(op: Any) -> "TorchFunction":
    return TorchFunction.of(op)


class TorchFunction(Passes):
    def __init__(self, callee: Any) -> None:
        super().__init__(callee)
        self._callee._instance()
        self._number = next(_numbers)
        _functions[self._number] = self
        self._warned = False
        self._traced_sites: dict[str, sites.Site] = {}
        self._recent_sites: deque[sites.Site] = deque(maxlen=256)
        self._compiled_for: set[str] = set()
        # A compiled caller runs nothing of ours but its guards. Dynamo guards a module's attribute
        # by reading it, which here commits any draft and looks at the op as it is by then.
        self._guarded = types.ModuleType("workbench_guard")
        vars(self._guarded)["__getattr__"] = self._guard

    def _guard(self, attribute: str) -> str:
        if attribute != "outline":
            raise AttributeError(attribute)
        try:
            outline = self._outline(self._callee._instance().program)
        except Exception:
            # Dynamo would hide the error. Any graph that it has raises it again, in the open.
            outline = self._outlined[1]
        if outline not in self._compiled_for:
            if self._compiled_for:
                allow_more_recompiles()
            self._compiled_for.add(outline)
        return f"{self._number} {outline}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            named = {name: _for_graph(value) for name, value in kwargs.items()}
            return _traced(self._guarded.outline, [_for_graph(value) for value in args], named)
        if get_eval_frame_callback():  # Dynamo gave up on the caller, and would try the kernel.
            return _unseen(self, *args, **kwargs)
        call, tensors = _JUST_TENSORS, args
        for value in args:
            if type(value) not in _PLAIN:
                call, tensors = _split(args, kwargs)
                break
        if kwargs and call is _JUST_TENSORS:
            plain = _SCALARS.issuperset(map(type, kwargs.values()))
            call, tensors = (Call(None, kwargs), args) if plain else _split(args, kwargs)
        needs_grad = False
        for tensor in tensors:
            if type(tensor) not in _PLAIN or not tensor.is_cpu:
                return self._dispatch(call, tensors)
            needs_grad = needs_grad or tensor.requires_grad
        if (
            _are_functorch_transforms_active()
            or _len_torch_dispatch_stack()
            or _get_tracing_state()
            or forward_ad._current_level >= 0
            or profiler._is_profiler_enabled  # It then shows the op under its name.
        ):
            return self._dispatch(call, tensors)
        if not (needs_grad and is_grad_enabled()):
            return self._forward(call, tensors)[1]
        program = self._lineage.current
        if not program or self._lineage.entry.pending or "backward" not in program.capabilities:
            passes.require_backward(self._callee._instance(), [])  # Before it can write.
        ran: list[Any] = [self, call if call.args is None else call.kept()]
        outputs = eager.apply(ran, *tensors)  # The history goes on the very tensors of the result.
        return outputs if len(ran) == 2 else ran[2]

    def _dispatch(self, call: Call, tensors: Sequence[Any], mark: str = "") -> Any:
        device = next((t.device for t in tensors if not (t.is_cpu or t.is_meta)), None)
        on_host = [tensor.cpu() for tensor in tensors] if device else list(tensors)
        if device and not self._warned:
            self._warned = True
            errors.warn(
                f"[{self.__name__}] ops run on the CPU, so tensors on {device} are copied there "
                "and back, which is slow."
            )
        counts, outputs = dispatched.run(self, call, on_host, mark)
        instance = self._callee._instance()
        if device:
            outputs = [output.to(device) for output in outputs]
            for index in passes.places(call, instance, tensors).mutated():
                tensors[index].copy_(on_host[index])
        return instance.program.definition.schema.nest_outputs(nested(counts, outputs))

    def opcheck(self, /, *args: Any, **kwargs: Any) -> dict[str, str]:
        """Run `torch.library.opcheck` on the dispatcher op that stands for this call."""
        call, tensors = _split(args, kwargs)
        op, arguments = dispatched.plan(self, call, list(tensors))
        return dict(torch.library.opcheck(op, arguments))

    def __repr__(self) -> str:
        return f"op {self.__name__} as a PyTorch function"


def _split(args: Any, kwargs: dict[str, Any]) -> tuple[Call, tuple[Any, ...]]:
    tensors: list[Any] = []

    def take(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return Slot(len(tensors) - 1)
        kind = type(value)
        if kind in _SCALARS:
            return value
        if isinstance(value, list) or kind is tuple:  # A graph has lists of a type of its own.
            return (tuple if kind is tuple else list)(map(take, value))
        if isinstance(value, tuple) and any(isinstance(v, _TRACED) for v in value):
            return tuple(map(take, value))  # An op's named outputs, or a shape.
        if kind in _SYMBOLS:
            return _SYMBOLS[kind](value)
        return numpy_dtype(value) if kind is torch.dtype else value

    return Call(tuple(map(take, args)), {k: take(v) for k, v in kwargs.items()}), tuple(tensors)


def _for_graph(value: Any) -> Any:
    """A graph can hold PyTorch's dtypes, but not NumPy's."""
    if isinstance(value, type):
        is_numpy = issubclass(value, np.generic)
        return getattr(torch, value.__name__) if is_numpy else _PYTHON_DTYPES.get(value, value)
    return getattr(torch, value.name) if isinstance(value, np.dtype) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _traced(key: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo does not look inside, and the next stage of the compiler sees the dispatcher op."""
    return _unseen(_dispatch_traced, key, args, kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _unseen(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _dispatch_traced(key: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    function = _functions[int(key.partition(" ")[0])]
    call, tensors = _split(args, kwargs)
    # Equal calls would be merged, and those of an op that draws random numbers must not be.
    is_tracing = torch._guards.detect_fake_mode() is not None
    _traced_calls[key] += is_tracing
    return function._dispatch(call, tensors, f" {_traced_calls[key]}" if is_tracing else "")


def allow_more_recompiles() -> None:
    """A graph for an older infer rule still counts against Dynamo's limits."""
    for limit in ("recompile_limit", "accumulated_recompile_limit"):
        setting = torch._dynamo.config._config[limit]
        setting.default += 8  # Assigning to it would hold only in this context.
        if getattr(torch._dynamo.config, limit) != setting.default:  # The user has set it.
            setattr(torch._dynamo.config, limit, getattr(torch._dynamo.config, limit) + 8)
