"""Finding the functions that launch kernels in a running program, and keeping some of their calls.

A launch belongs to the `autograd.Function` around it, or else to the innermost function that takes
tensors. If that is private or returns no tensor, it is a helper, and its caller is preferred.
"""

import contextlib
import gc
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch

from workbench.calls.runner import outputs_in
from workbench.checks.refusals import is_library
from workbench.hosted import hosts
from workbench.interpreter.cuda import process
from workbench.interpreter.observers import Observer
from workbench.libraries import nesting, torch as tensors
from workbench.recording import values
from workbench.saving import wrapped

#: For each function, and for all of them together.
MOST_CALLS, MOST_BYTES = 3, 512 << 20
#: How many functions out from a launch one is looked for.
_DEPTH = 3


@dataclass
class Kept:
    """A copy of one call."""

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    size: int
    autocast: str
    #: The names of the arguments that it wrote to.
    mutates: set[str] = field(default_factory=set)


def _arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    nesting.Splitter(tensors.owns, lambda each, *_: found.append(each)).split(value, "")
    return found


def _holds_a_tensor(value: Any) -> bool:
    return any(map(tensors.owns, value[:16] if type(value) in (list, tuple) else [value]))


class _Running:
    """A call that may launch a kernel. It is its frame's trace function."""

    def __init__(self, callers: "Callers", frame: FrameType, given: dict[str, Any]) -> None:
        self._callers, self.given = callers, given
        self.code, self._globals = frame.f_code, frame.f_globals
        self.is_function = self.code is process.APPLY
        #: What tells its function from others.
        self.key: Any = given["cls"] if self.is_function else (self.code, type(given.get("self")))
        self.has_launched = self._has_raised = False
        self.outer: _Running | None = None
        #: Its own call, and that of a helper inside it, each with its key and its form.
        self.own: tuple[object, object, Kept | None] | None = None
        self.inner: tuple[object, object, Kept | None] | None = None

    def __call__(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and self.has_launched:
            with torch._C.DisableTorchFunction():
                self._end(result)
        self._has_raised = event == "exception"
        return self

    def _end(self, result: Any) -> None:
        if (self._has_raised and result is None) or not self.own:
            return
        gives = any(map(tensors.owns, outputs_in(result).values()))
        if kept := self.own[2]:
            pairs = zip(
                self._named(*self._call()[1:]).items(),
                self._named(kept.args, kept.kwargs).values(),
                strict=True,
            )
            kept.mutates = {name for (name, now), then in pairs if _differ(now, then)}
        is_helper = not (self.is_function or (gives and not self.code.co_name.startswith("_")))
        is_better = gives or self.is_function or not self.inner
        best = self.own if is_better else self.inner
        if best and is_helper and self.outer:
            self.outer.inner = best
        elif best:
            self._callers.keep(*best)
            outer = self.outer
            while outer:
                outer.own, outer = None, outer.outer

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        code = self.code
        if self.is_function:
            names = list(inspect.signature(self.key.forward).parameters)
            names = names[self.key.setup_context is torch.autograd.Function.setup_context :]
        else:
            names = [each for each in code.co_varnames[: code.co_argcount] if each != "self"]
        return dict(zip(names, args, strict=False)) | kwargs

    def _call(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Return the object that it is a method of, if any, and the other arguments."""
        code, given = self.code, self.given.copy()
        if self.is_function:
            return None, given["args"], given["kwargs"]
        owner, names = given.pop("self", None), code.co_varnames
        args = tuple(given.pop(each) for each in names[: code.co_argcount] if each != "self")
        kwargs = {
            each: given.pop(each) for each in names[code.co_argcount :][: code.co_kwonlyargcount]
        }
        for rest in given.values():  # These are *args and **kwargs.
            args, kwargs = (args + rest, kwargs) if type(rest) is tuple else (args, kwargs | rest)
        return owner, args, kwargs

    def copy(self) -> None:
        """Note the call before its first launch changes anything. It is copied only if wanted."""
        self.has_launched, call = True, self._call()
        arrays, kept = _arrays_in(call), None
        if any(tensors.has_no_values(each) or each.layout is not torch.strided for each in arrays):
            return
        size, form = sum(map(values.size, arrays)), values.signature(call[1:], [])
        if all(each.numel() for each in arrays[:1]) and self._callers.wants(self.key, form, size):
            owner, args, kwargs = nesting.copied(call, tensors.owns, tensors.copies)
            kept = Kept(self._target(owner), args, kwargs, size, hosts.named("torch").autocast())
        self.own = self.key, form, kept

    def _target(self, owner: Any) -> Any:
        """Return what users call, with its decorators."""
        if self.is_function:
            return self.key
        name = self.code.co_name
        if nesting.is_module(owner) and name == "forward":
            return owner
        named: Any = self._globals.get(name) if owner is None else getattr(type(owner), name, None)
        if all(getattr(each, "__code__", None) is not self.code for each in wrapped.layers(named)):
            named = next(each for each in gc.get_referrers(self.code) if type(each) is FunctionType)
        return named if owner is None else MethodType(named, owner)


def _differ(now: Any, then: Any) -> bool:
    pairs = zip(_arrays_in(now), _arrays_in(then), strict=False)
    return any(a.shape != b.shape or not _bytes(a).equal(_bytes(b)) for a, b in pairs)


def _bytes(tensor: Any) -> Any:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


class Callers(Observer):
    def __init__(self, on_first: Callable[[], object]) -> None:
        """`on_first` is called whenever a call is noted while none is."""
        self._on_first = on_first
        #: By function, and then by the form of the arguments. One with none had no call that fits.
        self.calls: dict[object, dict[object, Kept]] = {}
        self._names: dict[CodeType, tuple[str, ...]] = {}

    def start(self) -> None:
        threading.settrace(self._enter)
        sys.settrace(self._enter)

    def _enter(self, frame: FrameType, *_: Any) -> Any:
        if (names := self._names.get(frame.f_code)) is None:
            names = self._names[frame.f_code] = _parameters(frame)
        if running := names and self._running(frame, names):
            frame.f_trace_lines = False
            return running
        return None

    def _running(self, frame: FrameType, names: tuple[str, ...]) -> _Running | None:
        found = frame.f_locals
        given = {name: found[name] for name in names}
        return _Running(self, frame, given) if any(map(_holds_a_tensor, given.values())) else None

    def begin(self, launch: Any) -> None:
        chain: list[_Running] = []
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code in process.BACKWARD:
                return
            if str(frame.f_globals.get("__name__")).startswith("triton.runtime"):
                chain.clear()  # What came before is a library's own launcher.
            elif isinstance(frame.f_trace, _Running):
                chain.append(frame.f_trace)
        function = next((each for each in chain if each.is_function), None)
        if function and not function.key.__module__.startswith("torch."):
            chain = [function]
        else:
            chain = [each for each in chain if not each.is_function][:_DEPTH]
        for each, outer in zip(chain, [*chain[1:], None], strict=False):
            if not each.has_launched:
                each.outer = outer
                with process.entered_again(), contextlib.suppress(RuntimeError, TypeError):
                    each.copy()

    def wants(self, key: object, form: object, size: int) -> bool:
        kept = self.calls.get(key, {})
        total = sum(each.size for calls in self.calls.values() for each in calls.values())
        has_room = len(kept) < MOST_CALLS or size < max(each.size for each in kept.values())
        return has_room and form not in kept and total + size <= MOST_BYTES

    def keep(self, key: object, form: object, call: Kept | None) -> None:
        if not self.calls:
            self._on_first()
        kept = self.calls.setdefault(key, {})
        if call:
            kept[form] = call
            self.calls[key] = dict(sorted(kept.items(), key=lambda pair: pair[1].size)[:MOST_CALLS])


def _parameters(frame: FrameType) -> tuple[str, ...]:
    """Return the names of a function's parameters, or none if it cannot be one to check."""
    code = frame.f_code
    resumes = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    is_other = is_library(frame.f_globals) or code.co_flags & resumes or code.co_name[0] == "<"
    if code is not process.APPLY and (is_other or not (code.co_argcount or code.co_kwonlyargcount)):
        return ()
    names, *starred = inspect.getargs(code)
    return *names, *filter(None, starred)
