"""What a launch or a `warmup` returns. It can be launched and read, as Triton's own can."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from workbench.interpreter import fitting, frontend, gpus, launching, observers
from workbench.interpreter.gpus import Gpu
from workbench.interpreter.sources import Source


class Compiled:
    """The kernel is only compiled all the way when something asks for what that gives."""

    function, packed_metadata = 0, ()

    def __init__(self, described: Any, gpu: Gpu, options: Mapping[str, Any]) -> None:
        self.src, self.options = described, options
        self.source = Source.of(described, gpu, options)
        self.settings, self.name = frontend.settings_of(gpu, options), described.name

    @functools.cached_property
    def whole(self) -> Any:
        source = self.source
        with observers.compiling():
            return frontend.compile_for(self.src, source.gpu, self.options, source.reach.functions)

    @functools.cached_property
    def misfit(self) -> Any:
        return fitting.misfit(self.source, self.settings, lambda: self.whole.metadata)

    @functools.cached_property
    def _registers(self) -> tuple[int, int]:
        return frontend.registers_of(self.whole)

    def __getattr__(self, name: str) -> Any:
        if name in ("n_regs", "n_spills"):
            return self._registers[name == "n_spills"]
        if name in ("metadata", "asm", "hash", "kernel", "metadata_group"):
            return getattr(self.whole, name)
        raise AttributeError(name)

    def _init_handles(self) -> None:
        if all(each.judges_fit for each in observers.active()) and self.misfit:
            raise self.misfit.with_traceback(None)

    def launch_metadata(self, *_: Any) -> None:
        return None

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return lambda *args, stream=None: launching.launch(self, grid, args, is_direct=True)

    def run(self, *arguments: Any) -> None:
        """After the grid come a stream, a function, two kinds of metadata and two hooks."""
        self[arguments[:3]](*arguments[9:])


@functools.lru_cache(maxsize=512)
def _state(kernel: "_Same", gpu: Gpu) -> tuple[Callable[..., Any], dict[object, Compiled]]:
    return frontend.binder_of(kernel.value, gpu), {}


class _Same:
    """Equal only for one object. Hashing a kernel would fix the values of its globals."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def specialise(kernel: Any, gpu: Gpu, args: Any, kwargs: Any) -> tuple[Compiled, dict[str, Any]]:
    """Bind a launch's arguments as Triton does. Return its kernel, and the arguments by name."""
    binder, known = _state(_Same(kernel), gpu)
    with torch._C.DisableTorchFunction():
        bound, specialisation, options = binder(*args, **kwargs)
    options["debug"] = frontend.is_debugged(kernel, options)
    key: Any = repr((specialisation, options))
    if "Function(" in key:  # Two functions may have one name.
        key = key, *_functions_in(specialisation)
    if (found := known.get(key)) is None or not found.source.reach.holds():
        described = frontend.describe(kernel, gpu, bound, specialisation, options)
        found = known[key] = Compiled(described, gpu, options)
    return found, bound


def _functions_in(value: Any) -> list[int]:
    if isinstance(value, list | tuple):
        return [each for part in value for each in _functions_in(part)]
    value = value.value if type(value).__name__ == "constexpr" else value
    return [id(value)] if frontend.is_jitted(value) else []


def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Compiled:
    """Stand in for `JITFunction.run`."""
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    compiled, named = specialise(kernel, gpus.chosen, args, kwargs)
    if warmup:
        compiled.source.text()
    else:
        launching.launch(compiled, grid(named) if callable(grid) else grid, list(named.values()))
    return compiled
