"""What a simulation of the whole process replaces, beyond what one for a single call does."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import checkpoint, cpp_extension

from workbench.interpreter import frontend, gpus, hazards, launching, observers
from workbench.interpreter.cuda import placement, replacing, runtime, state, tensors, timing
from workbench.interpreter.cuda.replacing import Replacement

#: The versions that PyTorch then says it was built with.
_CUDA, _HIP = "12.8", "6.4.0"
_COMPARED = "_allowed_determinism_checks_to_fns"
#: The code of the frames that call an `autograd.Function`'s forward, and its backward.
APPLY = torch.autograd.Function.apply.__code__
BACKWARD = {
    each.__code__
    for name, each in vars(torch.autograd.function.BackwardCFunction).items()
    if name.startswith("apply")
}
#: A context in which an observer sees tensors as the program does.
entered_again = torch._C._EnableTorchFunction


def simulating(gpu: gpus.Gpu) -> contextlib.ExitStack:
    """Begin, and return what ends it. One that is never ended does nothing when Python exits."""
    before = state.whole, gpus.chosen
    with contextlib.ExitStack() as stack:
        stack.callback(_choose, *before)
        _choose(state.Simulation(tracks=True, device="cpu"), gpu)
        stack.enter_context(replacing.COMMON)
        stack.enter_context(replacing.Replaced(_versions))
        if not before[0]:
            later = stack.enter_context(contextlib.ExitStack())
            stack.enter_context(replacing.Replaced(lambda: _replacements(later)))
            frontend.without_own_interpreter(stack)
            observers.everywhere.append(hazards.Strict())
            stack.callback(observers.everywhere.clear)
            tensors.AsIfCuda().__enter__()
            stack.callback(tensors.leave)
        return stack.pop_all()


def _choose(simulation: state.Simulation | None, gpu: gpus.Gpu) -> None:
    state.whole, gpus.chosen = simulation, gpu
    frontend.forget_device()


def _versions() -> Iterator[Replacement]:
    yield torch.version, "cuda", None if gpus.chosen.is_amd else _CUDA
    yield torch.version, "hip", _HIP if gpus.chosen.is_amd else None


def _replacements(stack: contextlib.ExitStack) -> Iterator[Replacement]:
    yield launching, "is_on_host", _is_on_host
    yield torch.cuda, "default_generators", (runtime.COUNTER,)
    yield torch.backends.cudnn.m, "is_acceptable", lambda _: False
    for name in ("range_push", "range_pop", "mark"):
        yield torch.cuda.nvtx, name, lambda *_: 0
    yield (
        torch.serialization,
        "_package_registry",
        [(0, _location, _restore), *torch.serialization._package_registry],
    )
    # The code that Inductor has written for a GPU calls these.
    yield torch._C, "_cuda_getCurrentRawStream", lambda _: 0
    yield torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided
    # A hook for saved tensors runs inside an op, and sees its result before that has its mark.
    compared = {"default": lambda x: {"shape": x.shape, "dtype": x.dtype}}
    yield checkpoint, _COMPARED, getattr(checkpoint, _COMPARED) | compared
    yield from (*_threads(), *_backward_passes(), *_custom_ops(), *_refusals(), _compiler(stack))
    yield _profiler()


def _empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def _is_on_host(tensor: Any) -> bool:
    """True if a GPU could not reach the tensor.

    Where the mode is off, as in a custom op before PyTorch 2.12, tensors get no marks.
    """
    if state.thread.call or placement.is_on_gpu(tensor) or placement.is_pinned(tensor):
        return False
    return bool(tensor.numel() and not tensor.is_meta and tensors.is_entered())


def _location(storage: Any) -> str | None:
    return str(tensors.GPU) if "_allocation" in vars(storage) else None


def _restore(storage: Any, location: str) -> Any:
    if not tensors.asks_for_gpu(location):
        return None
    placement.mark_storage(storage)
    return storage


def _threads() -> Iterator[Replacement]:
    """Yield what puts the mode on each new thread, which has its own stack of modes."""
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def starting(thread: threading.Thread) -> None:
        with tensors.AsIfCuda():
            start(thread)

    yield threading.Thread, "_bootstrap_inner", starting


def _backward_passes() -> Iterator[Replacement]:
    run, node = torch.autograd._engine_run_backward, torch.autograd.function.BackwardCFunction
    backward, forward = node.apply, vars(torch.autograd.Function)["apply"].__func__

    def running(*args: Any, **kwargs: Any) -> Any:
        with tensors.entered():  # The mode is off inside `backward`, which it has handled.
            return run(*args, **kwargs)

    @functools.wraps(forward)
    def applying(cls: type, *args: Any, **kwargs: Any) -> Any:
        result = forward(cls, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            outputs = [
                y
                for y in (result if isinstance(result, tuple) else [result])
                if isinstance(y, torch.Tensor)
            ]
            for each in (y.grad_fn for y in outputs if isinstance(y.grad_fn, node)):
                each.is_on_gpu = any(map(placement.is_on_gpu, outputs))
        return result

    def pulling(context: Any, *gradients: Any) -> Any:
        if getattr(context, "is_on_gpu", True):
            with torch._C.DisableTorchFunction():
                placement.mark(gradients)
        return backward(context, *gradients)

    yield torch.autograd, "_engine_run_backward", running
    yield torch.autograd.Function, "apply", classmethod(applying)
    yield node, "apply", pulling


def _custom_ops() -> Iterator[Replacement]:
    """Yield what registers a custom op's Python kernel for CUDA under the CPU's key."""
    register, tables = torch.library.Library.impl, dict[object, dict[str, Any]]()

    def registering(
        library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
    ) -> Any:
        key, place = dispatch_key or library.dispatch_key, (id(library), str(op_name))
        if key not in ("CPU", "CUDA") or library.ns == "aten":
            return register(library, op_name, fn, dispatch_key, **options)
        table = tables.setdefault(place, {"library": library})
        is_first, table[key] = len(table) == 1, fn

        def kernel(*args: Any, **kwargs: Any) -> Any:
            found = torch.utils._pytree.tree_leaves((args, kwargs))
            with torch._C.DisableTorchFunction():
                on_gpu = any(placement.is_on_gpu(x) for x in found if isinstance(x, torch.Tensor))
            return table.get("CUDA" if on_gpu else "CPU", fn)(*args, **kwargs)

        return register(library, op_name, kernel, "CPU", **options) if is_first else None

    yield torch.library.Library, "impl", registering


def _refusals() -> Iterator[Replacement]:
    build, join = cpp_extension._jit_compile, getattr(torch.distributed, "init_process_group", None)

    def building(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if any(
            map(cpp_extension._is_cuda_file, [sources] if isinstance(sources, str) else sources)
        ):
            runtime.needs_a_gpu(f"The compiled CUDA extension {name}")()
        return build(name, sources, *args, **kwargs)

    def joining(backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(backend):
            runtime.needs_a_gpu("NCCL")()
        return join and join(backend or "gloo", *args, **kwargs)

    yield cpp_extension, "_jit_compile", building
    if join:
        yield torch.distributed, "init_process_group", joining


def _profiler() -> Replacement:
    """Return what has it record only the CPU, where it would log an error for each op."""
    begin = torch.autograd.profiler.profile.__init__

    @functools.wraps(begin)
    def beginning(*args: Any, **kwargs: Any) -> None:
        if kwargs.pop("use_cuda", False) | (kwargs.get("use_device") == "cuda"):
            timing.warn_once()
            kwargs |= {"use_device": None, "use_cpu": True}
        begin(*args, **kwargs)

    return torch.autograd.profiler.profile, "__init__", beginning


def _compiler(stack: contextlib.ExitStack) -> Replacement:
    """Return the replacement of `torch.compile`.

    Inductor needs a real device to compile for, so compiled code runs as it is written.
    """
    original, stance = torch.compile, list[Any]()

    def run_eagerly() -> None:
        if not stance:
            with torch._C.DisableTorchFunction():
                stance.append(torch.compiler.set_stance("force_eager"))
            stack.push(stance[0])

    @functools.wraps(original)
    def compiling(*args: Any, **kwargs: Any) -> Any:
        run_eagerly()
        return original(*args, **kwargs)

    if "torch._dynamo" in sys.modules:
        run_eagerly()
    return torch, "compile", compiling
