"""Finding the first step that made a NaN or an infinity which reaches a result.

Many are harmless, as in lanes that a mask drops later. So the call is run again with all such steps
repaired but the first few. The least number that spoils a result names the step.
"""

import bisect
import functools
import math
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workbench.calls.numbers import widen
from workbench.checks.refusals import is_library
from workbench.checks.trial import Trial
from workbench.interpreter.ir import Line
from workbench.interpreter.observers import Place
from workbench.interpreter.repairing import Repairs
from workbench.libraries import torch as tensors
from workbench.schema.dtypes import Array


def first_nonfinite(trial: Trial, kernel: str, wanted: Mapping[str, Array]) -> Place | None:
    """Return the place of that step, if any. `wanted` has, by result, the elements to explain."""

    def run(kept: float, of_infinities: bool) -> tuple[Repairs, Array]:
        repairs = Repairs(kept, of_infinities=of_infinities)
        mode = _Repairing(repairs)
        results = trial.run(
            kernel, trial.call, trial.wanted(kernel), observers=[repairs], inside=mode
        ).results
        spoilt = (
            ~np.isfinite(widen(results[k]))[v]
            if k in results and results[k].shape == v.shape
            else np.ones(v.sum(), bool)
            for k, v in wanted.items()
        )
        return repairs, np.concatenate([np.zeros(0, bool), *spoilt])

    for of_infinities in (False, True):  # A mask's -inf is made by no step, but -inf - -inf is.
        attempt = functools.partial(run, of_infinities=of_infinities)
        if (mended := ~attempt(0)[1]).any():
            counts = range(attempt(math.inf)[0].count + 1)
            least = bisect.bisect(counts, False, key=lambda n: bool(attempt(n)[1][mended].any()))
            if place := attempt(least)[0].place:
                return place
    return None


def frames_of_call() -> Iterator[FrameType]:
    """Yield the frames inside the trial's call, from the innermost, but for the workbench's own."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not Trial.run.__code__:
        if not str(frame.f_globals.get("__name__")).startswith("workbench."):
            yield frame
        frame = frame.f_back


def _is_float(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return is_dense and value.is_floating_point() and value.element_size() > 1


class _Repairing(TorchDispatchMode):  # type: ignore[misc]
    """The same for PyTorch's own ops. One in a built-in backward has the line of its forward."""

    def __init__(self, repairs: Repairs) -> None:
        super().__init__()
        self._repairs, self._lines = repairs, dict[int, Line]()

    def _line(self) -> Line:
        frames = list(frames_of_call())
        own = next((each for each in frames if not is_library(each.f_globals)), None)
        if not own and tensors.in_backward():
            return self._lines.get(tensors.running_node(), Line())
        frame = own or next((each for each in frames if each.f_code.co_name == "forward"), None)
        return Line(frame.f_code.co_filename, frame.f_lineno) if frame else Line()

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, line = tree_leaves((args, kwargs)), self._line()
        self._lines.setdefault(tensors.latest_node(), line)
        inputs = list(filter(_is_float, given))
        is_told = any(type(each) is float and not math.isfinite(each) for each in given)
        if is_told or op.is_view or "empty" in op.__name__ or not inputs:
            return op(*args, **(kwargs or {}))
        tainted = self._repairs.tainted(inputs, by_lane=torch.Tag.pointwise in op.tags)
        result = op(*args, **(kwargs or {}))
        for each in filter(_is_float, tree_leaves(result)):
            self._repairs.step(each, tainted, lambda: Place(line))
        return result
