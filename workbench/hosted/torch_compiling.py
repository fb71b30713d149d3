"""Ops that are written in PyTorch, under `torch.compile`."""

import contextlib
import functools
import logging
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.errors import UnsupportedError
from workbench.hosted import modules
from workbench.hosted.hosts import Flat, Host
from workbench.libraries.torch import numpy_dtype, torch_dtype
from workbench.runtime import isolation

_calls: "weakref.WeakValueDictionary[str, Callable[..., Any]]" = weakref.WeakValueDictionary()
_modules: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class TorchCompiling(Host):
    """The part of PyTorch's host that is about compilers and fake tensors."""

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
            isinstance(each, torch.library.CustomOpDef)
            for each, _ in fingerprint.snapshot.objects.values()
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
