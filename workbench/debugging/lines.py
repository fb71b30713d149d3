"""The tensors that each line of PyTorch code makes, and their gradients."""

import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from workbench.checks.refusals import is_library
from workbench.debugging.facts import Function
from workbench.interpreter.ir import Line
from workbench.interpreter.steps import Assignment, Step
from workbench.libraries.torch import has_no_values, to_host

_MOST_STEPS, _MOST_BYTES = 5000, 256 << 20


def function_of(code: CodeType) -> Function:
    try:
        lines, number = inspect.getsourcelines(code)
    except OSError:
        lines, number = ["# Its source cannot be read."], code.co_firstlineno
    return Function(code.co_name, Line(code.co_filename, number), "".join(lines))


class Lines:
    """A context for the forward pass, and again for the backward pass."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.codes: dict[CodeType, None] = {}
        self.is_whole, self._bytes = True, 0

    def __enter__(self) -> None:
        sys.settrace(self._enter)

    def __exit__(self, *_: object) -> None:
        sys.settrace(None)

    def _enter(self, frame: FrameType, *_: Any) -> Any:
        code, seen = frame.f_code, dict[str, tuple[Any, int]]()
        if (
            is_library(frame.f_globals)
            or code.co_name[0] == "<"
            or code.co_filename.startswith("<frozen")
        ):
            return None
        line = Line(code.co_filename, code.co_firstlineno)

        def step(frame: FrameType, event: str, result: Any) -> Any:
            nonlocal line
            returned = {"(result)": result} if event == "return" else {}
            for name, each in (dict(frame.f_locals) | returned).items():
                if (
                    isinstance(each, torch.Tensor)
                    and not has_no_values(each)
                    and each.layout is torch.strided
                ):
                    before, version = seen.get(name, (None, 0))
                    if before is not each or version != each._version:
                        seen[name] = each, each._version
                        self._add(code, line, name, each)
                        if each.requires_grad:
                            each.register_hook(
                                functools.partial(self._add, code, line, f"gradient of {name}")
                            )
            line = line._replace(number=frame.f_lineno)
            return step

        return step

    def _add(self, code: CodeType, line: Line, name: str, tensor: Any) -> None:
        if tensor is None:
            return
        self._bytes += tensor.nbytes
        self.is_whole &= len(self.steps) < _MOST_STEPS and self._bytes <= _MOST_BYTES
        if self.is_whole:
            self.codes[code] = None
            self.steps.append(
                Assignment(line, code.co_name, name, np.array(to_host(tensor.detach())))
            )
