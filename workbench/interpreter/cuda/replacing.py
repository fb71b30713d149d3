"""Putting the simulation's stand-ins in place, and PyTorch's and Triton's own back."""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import triton.testing

from workbench.interpreter import compiled, driver, frontend, tuning
from workbench.interpreter.cuda import runtime, state, tensors, timing
from workbench.interpreter.observers import KernelFault

#: An owner, the name of one of its attributes, and what to put there.
Replacement = tuple[Any, str, Any]
_ABSENT = object()


class Replaced:
    """Some replacements, which are in place for as long as any thread is inside."""

    def __init__(self, make: Callable[[], Iterable[Replacement]]) -> None:
        self._make, self._lock, self._users = make, threading.RLock(), 0
        self._made: list[tuple[Any, str, Any, Any]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                now = (vars(owner).get(name, _ABSENT) is old for owner, name, old, _ in self._made)
                if not (self._made and all(now)):  # Somebody else may have replaced one since.
                    self._made = [
                        (o, k, vars(o).get(k, _ABSENT), new) for o, k, new in self._make()
                    ]
                for owner, name, _, new in self._made:
                    setattr(owner, name, new)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            for owner, name, old, _ in () if self._users else self._made:
                delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)


def switching(original: Any, stand_in: Any) -> Any:
    """Return what is the stand-in for code that sees the simulation, and else the original."""

    def switch(*args: Any, **kwargs: Any) -> Any:
        simulation = state.active()
        is_shown = simulation and simulation.device and state.is_shown_to(sys._getframe(1))
        return (stand_in if is_shown else original)(*args, **kwargs)

    if not isinstance(original, type):
        switch = functools.wraps(original)(switch)
        vars(switch)["real"] = original
        return switch
    kinds = (original, stand_in) if isinstance(stand_in, type) else original

    class Switching(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not made:  # It is somebody's subclass.
                return super().__call__(*args, **kwargs)
            simulation = state.active()
            is_shown = simulation and simulation.device and state.is_shown_to(sys._getframe(1))
            return (stand_in if is_shown else original)(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return (
                isinstance(value, kinds) if cls is made else bool(super().__instancecheck__(value))
            )

    made = Switching(original.__name__, (original,), {"__module__": original.__module__})
    return made


def _interpreting(original: Any, interpret: Callable[..., Any]) -> Any:
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if (simulation := state.active()) is None:
            return original(kernel, *args, **kwargs)
        given = (x.base if frontend.is_descriptor(x) else x for x in (*args, *kwargs.values()))
        found = [each for each in given if isinstance(each, torch.Tensor)]
        if any(isinstance(each, torch._subclasses.FakeTensor) for each in found):
            return None  # Only shapes are being worked out.
        with torch._C.DisableTorchFunction():
            is_real = not simulation.device and not (
                found and all(x.is_cpu or x.is_meta for x in found)
            )
        try:
            return (original if is_real else interpret)(kernel, *args, **kwargs)
        except KernelFault as caught:
            fault = caught
        raise fault.at_its_line()

    return run


def _autocasting() -> Iterator[Replacement]:
    """Yield what makes CUDA's autocast switch the CPU's too, which acts on these tensors."""
    kind = torch.amp.autocast_mode.autocast
    enter, leave = kind.__enter__, kind.__exit__

    def set_for_cpu(is_enabled: bool, dtype: Any) -> None:
        torch.set_autocast_enabled("cpu", is_enabled)
        torch.set_autocast_dtype("cpu", dtype)

    def entering(self: Any) -> Any:
        result, simulation = enter(self), state.active()
        if simulation and simulation.device and self.device == "cuda":
            self.on_cpu = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
            set_for_cpu(torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"))
        return result

    def leaving(self: Any, *error: Any) -> Any:
        if before := vars(self).pop("on_cpu", None):
            set_for_cpu(*before)
        return leave(self, *error)

    yield from ((kind, "__enter__", entering), (kind, "__exit__", leaving))


def _default_device() -> Replacement:
    """Return a handler for the default device's mode, which PyTorch keeps below all others."""
    from torch.utils._device import DeviceContext, _device_constructors

    original = DeviceContext.__torch_function__

    def handle(self: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        simulation, kwargs = state.active(), kwargs or {}
        if simulation and kwargs.get("device") is None and function in _device_constructors():
            return tensors.call(simulation, function, args, kwargs | {"device": self.device})
        return original(self, function, types, args, kwargs)

    return DeviceContext, "__torch_function__", handle


def _common() -> Iterator[Replacement]:
    yield *frontend.LAUNCH, _interpreting(getattr(*frontend.LAUNCH), compiled.run)
    yield *frontend.TUNE, _interpreting(getattr(*frontend.TUNE), tuning.run)
    active = inspect.getattr_static(*frontend.ACTIVE_DRIVER).fget

    def active_driver(config: Any) -> Any:
        simulation = state.active()
        return driver.DRIVER if simulation and simulation.device else active(config)

    yield *frontend.ACTIVE_DRIVER, property(active_driver)
    for module in (torch.cuda, torch.accelerator):
        for name in runtime.STAND_INS.keys() & vars(module).keys():
            yield module, name, switching(getattr(module, name), runtime.STAND_INS[name])
    for name in ("do_bench", "do_bench_cudagraph"):
        yield triton.testing, name, switching(getattr(triton.testing, name), timing.do_bench)
    yield torch, "Generator", switching(torch.Generator, runtime.generator)
    yield from _autocasting()
    yield _default_device()


COMMON = Replaced(_common)


@contextlib.contextmanager
def for_one_call(device: str) -> Iterator[None]:
    """Simulate a GPU for one call of an op.

    On a machine with a GPU, only the launches on CPU tensors are simulated.
    """
    outer = state.thread.call
    is_real = not state.whole and device == "cpu" and state.has_real_gpu()
    with COMMON, tensors.entered():
        state.thread.call = state.Simulation(tracks=False, device=None if is_real else device)
        try:
            yield
        finally:
            state.thread.call = outer
