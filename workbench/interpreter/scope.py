"""Sending the launches of one call, and of its backward pass, to the interpreter."""

import contextlib
import functools
import inspect
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.code.origins import is_ours
from workbench.interpreter import devices, frontend, launching
from workbench.interpreter.devices import AsIfCuda

_lock, _thread = threading.RLock(), threading.local()
#: How many calls are inside, on all threads, and what was replaced for them.
_users = 0
_replaced: list[tuple[Any, str, Any]] = []


def _mode() -> AsIfCuda | None:
    return getattr(_thread, "mode", None)


def _tensors(value: Any) -> list[Any]:
    leaves = (each.base if frontend.is_descriptor(each) else each for each in tree_leaves(value))
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def _launcher(original: Any, interpret: Callable[..., Any]) -> Any:
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        mode, tensors = _mode(), _tensors((args, kwargs))
        if mode is None or not all(each.is_cpu or each.is_meta for each in tensors):
            return original(kernel, *args, **kwargs)
        if any(isinstance(each, torch._subclasses.FakeTensor) for each in tensors):
            return frontend.compiled_stand_in()  # Only shapes are being worked out.
        return interpret(kernel, args, kwargs, mode.addressed)

    return run


def _answering(original: Any, stand_in: Any) -> Any:
    def ask(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if _mode() and devices.is_asked_by_user(1) else original)(*args, **kwargs)

    if isinstance(original, type):  # Others test for it with isinstance.
        return type("Asking", (type,), {"__call__": staticmethod(ask)})("device", (original,), {})
    return ask


@functools.lru_cache(maxsize=1)
def _replacements(*_: Any) -> list[tuple[Any, str, Any]]:
    """They are made again if somebody else has replaced the launch."""
    return list(_make_replacements())


def _make_replacements() -> Iterator[tuple[Any, str, Any]]:
    tune = lambda tuner, args, kwargs, _: launching.tune(tuner, args, kwargs)  # noqa: E731
    yield *frontend.LAUNCH, _launcher(getattr(*frontend.LAUNCH), launching.launch)
    yield *frontend.TUNE, _launcher(getattr(*frontend.TUNE), tune)
    if not torch.cuda.device_count():
        active = inspect.getattr_static(*frontend.ACTIVE_DRIVER).fget
        yield *frontend.ACTIVE_DRIVER, property(lambda d: frontend.DRIVER if _mode() else active(d))
        for name, stand_in in devices.STAND_INS.items():
            yield torch.cuda, name, _answering(getattr(torch.cuda, name), stand_in)


@contextlib.contextmanager
def _interpreting(device: str) -> Iterator[None]:
    global _users
    with _lock:
        for owner, name, new in _replacements(getattr(*frontend.LAUNCH)) if not _users else ():
            _replaced.append((owner, name, vars(owner)[name]))
            setattr(owner, name, new)
        _users += 1
    outer = _mode()
    try:
        with AsIfCuda(device) as _thread.mode:
            yield
    except (AssertionError, RuntimeError, ValueError) as error:
        if "cuda" in f"{error} {_last_line(error)}".lower() and not outer:
            error.add_note(
                "With no GPU, Triton kernels run on CPU tensors. These answer is_cuda with True, "
                f"but their device is the CPU. Allow for that at: {_last_line(error)}"
            )
        raise
    finally:
        _thread.mode = outer
        with _lock:
            _users -= 1
            while _replaced and not _users:
                setattr(*_replaced.pop())


def _last_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f for f in frames if not (is_ours(f.filename) or f.filename.startswith(torch.__path__[0]))
    ]
    return f"{own[-1].name}, line {own[-1].lineno}: {own[-1].line}" if own else ""


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """With tensors on a GPU, it is a plain call."""
    given = _tensors((args, kwargs))
    if not all(each.is_cpu or each.is_meta for each in given):
        return function(*args, **kwargs)
    start = torch._C._autograd._get_sequence_nr()
    with _interpreting("meta" if any(each.is_meta for each in given) else "cpu"):
        result = function(*args, **kwargs)
    queue = [each.grad_fn for each in (*_tensors(result), *given)]
    seen, end = set(), torch._C._autograd._get_sequence_nr()
    for node in queue:  # It grows, through the nodes that this call has made.
        if node is not None and node not in seen and start <= node._sequence_nr() < end:
            seen.add(node)
            queue += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.apply = functools.partial(_backward, weakref.ref(node))
    return result


def _backward(node: "weakref.ref[Any]", *gradients: Any) -> Any:
    context: Any = node()
    return call(type(context).apply, context, *gradients)
