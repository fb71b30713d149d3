"""The short way to record a PyTorch call whose signature has been dealt with.

Between a model's large products the cache is cold, and each Python function that a call goes
through costs microseconds. So this is one function, and anything unusual is left to the recorder.
"""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from workbench import _native
from workbench.libraries.torch import in_backward, in_transform
from workbench.recording import values
from workbench.recording.calls import Call
from workbench.runtime.program import Program

if TYPE_CHECKING:
    from workbench.recording.recorder import Recorder

_MOST_KNOWN = 1024


def with_shortcut(
    recorder: "Recorder", program: Program, entry: Callable[..., Any], in_full: Callable[..., Any]
) -> Callable[..., Any]:
    """Return an entry that counts known calls quickly.

    `entry` runs the op, and `in_full` records too.
    """
    #: The call that was kept, or None if the signature is past the limit.
    known: dict[Any, Call | None] = {}
    tally, lock, clock = recorder.tally, recorder.lock, time.perf_counter
    is_compiling, rehearsal = torch.compiler.is_dynamo_compiling, _native.rehearsal
    tensor, parameter, module = torch.Tensor, torch.nn.Parameter, torch.nn.Module
    plain, extent = values.PLAIN, values.tensor_extent

    def run(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or rehearsal() or in_transform() or in_backward():
            return in_full(*args, **kwargs)
        parts: list[Any] = [*kwargs]
        first: Any = None
        for each in (*args, *kwargs.values()):
            kind = type(each)
            if (kind is tensor or kind is parameter) and each.is_cpu:
                try:
                    parts += each.shape, each.stride(), each.dtype
                except RuntimeError:  # It is not dense.
                    return in_full(*args, **kwargs)
                first = each if first is None else first
            elif kind in plain:
                parts.append(each)
            elif isinstance(each, module):
                parts.append(values.settings(each))
            else:
                return in_full(*args, **kwargs)
        if (key := tuple(parts)) not in known:
            result = in_full(*args, **kwargs)
            if len(known) < _MOST_KNOWN and first is not None and first.is_floating_point():
                known.update((key, each) for each in recorder.settled(args, kwargs))
            return result

        call = known[key]
        given, began = extent(first) if call else None, clock()
        try:
            result = entry(*args, **kwargs)
        except Exception:
            recorder.begin(program, args, kwargs)(None)
            raise
        seconds = clock() - began
        made = extent(result) if type(result) is tensor else None
        is_usual = made is not None and math.isfinite(made[0] + made[1])
        if not is_usual:
            recorder.begin(program, args, kwargs)(values.arrays_in(result))
        with lock:
            tally.seconds += seconds
            if is_usual:
                tally.calls += 1
                tally.past_limit += call is None
                if call:
                    call._count(given, made)
        return result

    return run
