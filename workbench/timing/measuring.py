"""`wb.timeit`."""

import contextlib
import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench import libraries
from workbench.calls.numbers import TF32, epsilon, relative_tolerance
from workbench.calls.samples import sample_examples
from workbench.hosted import trees
from workbench.hosted.defining import as_op
from workbench.interpreter.cuda import state
from workbench.interpreter.observers import Observer, observing
from workbench.live import trials
from workbench.live.op import Op
from workbench.recording import values
from workbench.runtime import looking
from workbench.runtime.examples import REFERENCE, Example
from workbench.runtime.program import Program
from workbench.timing import rivals
from workbench.timing.rivals import Rival
from workbench.timing.table import Timing, Timings

_REVISIONS, _ROUNDS, _SECONDS_PER_ROUND, _MOST_ON_GPU = 5, 7, 0.005, 20
# A curve ends at either.
_MOST_ELEMENTS, _MOST_SECONDS = 2**22, 0.02
_INTERPRETED = "it ran in the Triton interpreter, whose time means nothing. Time it on a GPU"
Timed = tuple[Callable[[], Any], Rival]


class _Launches(Observer):
    count = 0

    def end(self, execution: Any) -> None:
        self.count += 1


def timeit(
    op: Any, args: Any = None, attrs: dict[str, Any] | None = None, *, reference: Any = None
) -> Timings:
    """Time an op's kernels, its reference and its four latest other revisions, side by side.

    Each runs on copies of the arguments, on their own device. One whose results differ from the
    reference's, or else from the first kernel's, is not ranked.

    Parameters
    ----------
    op : Op, or any target that `wb.check` takes
    args : tuple, optional
        The inputs. By default, the call is the op's latest example.
    attrs : dict, optional
    reference : callable, optional
        By default, the op's own.

    Returns
    -------
    list
        Rows of `revision`, `backend`, `seconds` and `error`. The first is what a plain call runs.
        Each also has `spread`, `backward`, `bytes_per_second` and `peak_bytes`.
    """
    op = as_op("timeit", op, args, attrs)
    example, current = sample_examples("timeit", op, args, attrs)[-1], op._program()
    op._catalog.settle_for_call(op._lineage)  # Or each timed call would stop to ask.
    reference = reference or op._catalog.notes(op._lineage).get(REFERENCE)
    others = [program for program in reversed(op._lineage.history) if program is not current]
    entries = [
        (program, backend, None)
        for program in [current, *others][:_REVISIONS]
        for backend in sorted(program.backends, key=lambda name: name != program.chosen)
    ]
    name = "the reference" if "reference" in current.backends else "reference"
    if reference and reference is not current.definition.code:
        entries.insert(len(current.backends), (current, name, reference))
    with looking.leaving_no_trace(), _without_gradients(current):
        timings, made = _rows(op, entries, example)
        standard = name if (current, name) in made else current.backends[0]
        kernels = [_kernel(program, backend) for program, backend, _ in entries]
        for index, (row, (program, backend, _)) in enumerate(zip(timings, entries, strict=True)):
            row.repeats = kernels[index] in kernels[:index]
            if (rival := made.get((program, backend))) and (current, standard) in made:
                row.unranked = row.unranked or _difference(rival, made[current, standard], standard)
        drawn = [
            e
            for e, row in zip(entries, timings, strict=True)
            if e[0] is current and not (row.error or row.unranked)
        ]
        timings._curves = _curves(op, drawn, example)
    timings._op, timings._call = op.name, f"on {example}"
    timings._remarks = [words for each in current.definition.native for words in each.remarks()]
    return timings


def _kernel(program: Program, backend: str) -> tuple[str, str]:
    added, fingerprint = program.definition.added.get(backend), program.fingerprint
    return backend, (fingerprint.kernels[added.value.label] if added else fingerprint.first).digest


def _without_gradients(program: Program) -> Any:
    hosting = program.definition.hosting
    is_torch = hosting and hosting.host.name == "torch"
    return __import__("torch").no_grad() if is_torch else contextlib.nullcontext()


def _rival(op: Op, program: Program, backend: str, reference: Any, example: Example) -> Rival:
    restore = looking.save_generators()  # So that each draws the same numbers.
    name = program.backends[0] if reference else backend
    try:
        return trials.attempt(program, lambda: rivals.make(op, program, name, example, reference))
    finally:
        restore()


def _rows(op: Op, entries: list[Any], example: Example) -> tuple[Timings, dict[Any, Rival]]:
    made, problems, interpreted = dict[Any, Rival](), dict[Any, str](), set()
    timed: dict[Any, Timed] = {}
    for program, backend, reference in entries:
        try:
            with observing(watch := _Launches()):
                rival = made[program, backend] = _rival(op, program, backend, reference, example)
        except Exception as error:
            if not made:
                raise
            problems[program, backend] = f"{type(error).__name__}: {error}".partition("\n")[0]
            continue
        interpreted |= {(program, backend)} if watch.count else set()
        timed[program, backend, False] = rival.forward, rival
        with contextlib.suppress(Exception):  # wb.check says what is wrong with a backward.
            if rival.both and not watch.count:
                trials.attempt(program, both := rival.both())
                timed[program, backend, True] = both, rival
    times, timings = (
        dict(zip(timed, _in_turn(list(timed.values()), _ROUNDS), strict=True)),
        Timings(),
    )
    for key in (entry[:2] for entry in entries):
        seconds, spread = times.get((*key, False), (math.nan, 0.0))
        timings.append(row := Timing(key[0].number, key[1], seconds, problems.get(key, "")))
        row.spread, row.backward = spread, times.get((*key, True), (None,))[0]
        if key in interpreted:
            row.unranked = _INTERPRETED
        elif rival := made.get(key):  # type: ignore[assignment]
            arrays = (each for each in (*rival.inputs, *rival.results) if each is not None)
            row.bytes_per_second = sum(each.nbytes for each in arrays) / seconds
            row.peak_bytes = rivals.peak_memory(rival)
    return timings, made


def _seconds(timed: Timed, number: int) -> float:
    call, rival = timed
    if rival.gpu and not state.whole:
        return _seconds_on_gpu(call, rival.gpu, min(number, _MOST_ON_GPU))
    began = time.perf_counter()
    for _ in range(number):
        result = call()
    for array in values.arrays_in(result) if type(result).__module__ != "numpy" else ():
        getattr(array, "block_until_ready", bool)()
    rival.wait()
    return (time.perf_counter() - began) / number


def _seconds_on_gpu(call: Callable[[], Any], device: Any, number: int) -> float:
    """Each call finds the L2 cache holding other data, as it would inside a model."""
    import torch

    with torch.cuda.device(device):
        size = 4 * torch.cuda.get_device_properties(device).L2_cache_size
        other = torch.empty(size, dtype=torch.int8, device=device)
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(number)]
        for start, end in spans:
            other.zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
    return statistics.fmean(start.elapsed_time(end) for start, end in spans) / 1000


def _in_turn(calls: Sequence[Timed], rounds: int) -> list[tuple[float, float]]:
    """Each one's median and spread. They take turns, so that other load slows all alike."""
    once = [_seconds(each, 1) for each in calls]
    numbers = [max(1, int(_SECONDS_PER_ROUND / max(each, 1e-7))) for each in once]
    rounds = rounds if sum(once) < 1 else 3
    times = [[_seconds(*pair) for pair in zip(calls, numbers, strict=True)] for _ in range(rounds)]
    quartiles = (
        statistics.quantiles(each, method="inclusive") for each in zip(*times, strict=True)
    )
    return [(median, (high - low) / 2 / median) for low, median, high in quartiles]


def _difference(rival: Rival, standard: Rival, name: str) -> str:
    arrays = [
        libraries.to_host(each) for each in (*rival.inputs, *rival.results) if each is not None
    ]
    error = values.error(rival.results, standard.results)
    is_tf32 = 0 < epsilon(arrays) < TF32 / 10 and error <= 4 * TF32
    is_on_gpu = any("cuda" in str(getattr(each, "device", "")) for each in rival.inputs)
    if error <= max(1e-4, 4 * relative_tolerance(epsilon(arrays))) or (is_tf32 and is_on_gpu):
        return ""
    by = f", by {error:.2g} of the largest value" if math.isfinite(error) else ""
    by += ", as rounding to TF32 would" if is_tf32 else ""
    return (
        f"its results differ from those of {'the reference' if name == 'reference' else name}{by}"
    )


def _curves(op: Op, entries: list[Any], example: Example) -> dict[str, list[tuple[int, float]]]:
    """With the first long axis of the first input, and the inputs that share it, resized."""
    template, found = trees.split(example.arguments(), libraries.name_of, "")
    arrays = list(found.values())
    axis = next((i for i, n in enumerate(arrays[0].shape) if n > 1), None) if arrays else None
    if axis is None:
        return {}
    length, curves = arrays[0].shape[axis], dict[str, list[tuple[int, float]]]()
    sharing = [
        a.ndim > axis
        and a.shape[axis] == length
        and (a.ndim > 1 or arrays[0].ndim == 1 or "int" in str(a.dtype))
        for a in arrays
    ]
    per_row = math.prod(arrays[0].shape) // length
    most = max(length, _MOST_ELEMENTS // max(per_row, 1))
    for size in sorted({max(1, most >> shift) for shift in range(0, 16, 3)}):
        index = (*[slice(None)] * axis, np.arange(size) % length)
        resized = [a[index] if shares else a for a, shares in zip(arrays, sharing, strict=True)]
        call = op._as_example(*trees.join(template, iter(resized)))
        for entry in list(entries):
            seconds = math.inf
            with contextlib.suppress(Exception):  # It need not take that size.
                rival = _rival(op, entry[0], entry[1], entry[2], call)
                seconds = min(map(functools.partial(_seconds, (rival.forward, rival)), (1, 2)))
                curves.setdefault(entry[1], []).append(
                    (sum(math.prod(a.shape) for a in resized), seconds)
                )
            entries = [
                each
                for each in entries
                if each is not entry or not _MOST_SECONDS < seconds < math.inf
            ]
    return {name: points for name, points in curves.items() if len(points) > 1}
