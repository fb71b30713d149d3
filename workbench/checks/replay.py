"""Judging one call again. The scripts that `report.reproducer()` gives are written against this."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.calls.call import LAYOUTS, Tensor, storage_of, view_of
from workbench.calls.samples import runner_for, with_own
from workbench.checks.findings import Finding, Scales
from workbench.checks.judging import Request
from workbench.checks.report import Failure, Result
from workbench.checks.search import limits
from workbench.checks.search.case import Case
from workbench.checks.search.edits import Tune
from workbench.checks.search.explorer import Explorer
from workbench.checks.search.family import Family
from workbench.checks.subject import Subject
from workbench.code.snapshot import Snapshot
from workbench.errors import CheckError
from workbench.hosted.defining import as_op
from workbench.interpreter import detection, gpus
from workbench.live.op import Op
from workbench.runtime.examples import REFERENCE


def strided(array: Any, strides: Sequence[int], *, offset: int = 0) -> Any:
    """Return the values of a NumPy array or a tensor with those strides, which count elements."""
    described = Tensor.of(libraries.to_host(array), strides=tuple(strides), offset=offset)
    memory = storage_of([described])
    if isinstance(array, np.ndarray):
        return view_of(memory, described)
    storage = libraries.named("torch").from_host(memory).to(array.device)
    return storage.as_strided(array.shape, tuple(strides), offset)


def reproduce(
    op: Any,
    check: str,
    args: tuple[Any, ...],
    attrs: Mapping[str, Any] | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    reference: Any = None,
    library: str = "",
    upstream: Sequence[Any] = (),
    autocast: str = "",
    configuration: int = 0,
    gpu: str = gpus.DEFAULT.name,
    seed: int = 0,
    is_example: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    magnitudes: Sequence[float] = (0, 1, 1, 1),
    _layouts: Sequence[str] = (),
) -> None:
    """Raise an `AssertionError` if the op fails that check on that call. This is format 2.

    `parameters` take the place of a module's own. `configuration` is an autotuner's, and `seed` is
    for the upstream gradient. The op may decline the call unless it `is_example`. `magnitudes` are
    the example's coarsest epsilon, its largest input, output and gradient, and its mean input.
    """
    op = as_op("reproduce", op, args, attrs, library)
    notes = op._catalog.notes(op._lineage)
    runner = runner_for(op, op._program(), notes.get(REFERENCE) if reference is None else reference)
    call = with_own(runner, runner.read(args, attrs or {}), parameters or {})
    pairs = zip(call.tensors.items(), _layouts, strict=False)
    call = call.with_tensors({label: _laid_out(tensor, name) for (label, tensor), name in pairs})
    call = replace(call, upstream=upstream, autocast=autocast, configuration=configuration)
    subject = Subject(runner, [call], None, rtol, atol, (check,), gpus.named(gpu))
    family = Family(0, seed, scales=Scales(*magnitudes), has_reference=subject.has_reference)  # type: ignore[arg-type]
    failures = [] if check in notes else _failures(subject, family, check, is_example)
    if failures:
        result = Result.of(check, [Failure(each, runner, call) for each in failures])
        raise CheckError(f"[{op.name}] {result!r}")


def _failures(subject: Subject, family: Family, check: str, is_example: bool) -> list[Finding]:
    (call,), explorer = subject.examples, Explorer(subject, math.inf, lambda: None)
    with explorer.worker:
        if any(each.device == "meta" for each in call.tensors.values()):
            return explorer.in_worker(limits.judge, family)
        case = Case(() if is_example else (Tune(call.configuration, ""),), family.seed)
        outcome = explorer.ask(family, case, Request([check], is_thorough=True, explains=True))
    declined = Finding("shape", f"the op raised {outcome.reason}")
    return (
        [declined]
        if is_example and outcome.refuser == "op" and check == "shape"
        else outcome.failures
    )


def _laid_out(tensor: Tensor, layout: str) -> Tensor:
    if layout in LAYOUTS:
        return tensor.laid_out(layout)
    strides = tuple(map(int, re.findall(r"-?\d+", layout))) or None
    offset = -sum(
        min(0, step * (n - 1)) for step, n in zip(strides or (), tensor.shape, strict=False)
    )
    return replace(tensor, strides=strides, offset=offset)


def replay(
    op: Any,
    check: str,
    args: tuple[Any, ...],
    attrs: Mapping[str, Any] | None = None,
    *,
    scales: tuple[float, float, float] = (1, 1, 0),
    layouts: Sequence[str] = (),
    given: bool = False,
    configuration: tuple[int, str] = (0, ""),
    **more: Any,
) -> None:
    """Run a reproducer of format 1, which also says how its call was generated."""
    is_jax = (
        "jax" in sys.modules and not isinstance(op, Op) and detection.uses("jax", op, Snapshot())
    )
    reproduce(
        op,
        check,
        args,
        attrs,
        library="jax" * is_jax,
        configuration=configuration[0],
        is_example=given,
        magnitudes=(scales[2], *scales[:2], 1),
        _layouts=layouts,
        **{k: more[k] for k in ("parameters", "reference", "rtol", "atol", "seed") if k in more},
    )
