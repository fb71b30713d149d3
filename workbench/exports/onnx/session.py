"""`wb.onnx_session`: a session with our library in it, which raises a kernel's own exceptions."""

import ctypes
import functools
import os
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from workbench import _native
from workbench.errors import CallError, LoadError
from workbench.exports.onnx.nodes import TICKET, Shared
from workbench.exports.onnx.rewriting import rewritten
from workbench.live.workbench import current
from workbench.runtime.locks import when_collected
from workbench.schema.arrays import describe

_FATAL_ONLY = 4
_prepared: "weakref.WeakSet[Any]" = weakref.WeakSet()


@functools.cache
def _library() -> str:
    path = str(Path(_native.__file__).with_name("lib") / "libworkbench_ort.so")
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    open_capsule = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(_native.host_calls, b"workbench._native.host_calls")
    ctypes.CDLL(path).wb_ort_connect(ctypes.c_void_p(table))
    return path


def _read(model: Any) -> Any:
    """A copy of its own."""
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy
    if not isinstance(model, bytes | str | os.PathLike):
        raise CallError(
            f"onnx_session got {describe(model)}. Give it a model, its bytes or a path."
        )
    try:
        return onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    except Exception as error:
        raise LoadError(f"The ONNX model cannot be read: {error}") from error


def _withdraw(numbers: list[int]) -> None:
    for number in numbers:
        _native.withdraw_site(number)


def _raising_originals(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: "Session", *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except Exception as error:
            ticket = re.search(rf"{TICKET}(\d+)", str(error))
            original = self._shared.failures.pop(int(ticket[1]), None) if ticket else None
            if original is None:
                raise
        raise original

    return run


class Session(onnxruntime.InferenceSession):  # type: ignore[misc]
    def __init__(self, model: Any, sess_options: Any = None, **options: Any) -> None:
        if sess_options is None:
            sess_options = onnxruntime.SessionOptions()
            sess_options.log_severity_level = _FATAL_ONLY  # It would log each error that is raised.
        if sess_options not in _prepared:
            sess_options.register_custom_ops_library(_library())
            _prepared.add(sess_options)
        self._shared = Shared(current())
        offered: list[int] = []
        when_collected(self, lambda: _withdraw(offered))  # `set_providers` opens the sites again.
        data = rewritten(_read(model), self._shared, offered)
        super().__init__(data, sess_options, **{"providers": ["CPUExecutionProvider"], **options})

    run = _raising_originals(onnxruntime.InferenceSession.run)
    run_with_iobinding = _raising_originals(onnxruntime.InferenceSession.run_with_iobinding)
    run_with_ort_values = _raising_originals(onnxruntime.InferenceSession.run_with_ort_values)
