"""Showing with plain calls, and none of the checker's code, that an alarm is true."""

import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import workbench as wb

Function = Callable[..., Any]


def _tensors(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if torch.is_tensor(each)]


def _each(change: Function, case: Any) -> Any:
    """A tensor that is given twice stays one."""
    changed = {id(x): change(x) for x in _tensors(case)}
    return tree_map_only(torch.Tensor, lambda x: changed[id(x)], case)


def _copy(x: Any) -> Any:
    if x.is_meta:
        return torch.zeros(x.shape, dtype=x.dtype)
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _wide(x: Any) -> Any:
    return x.cdouble() if x.is_complex() else x.double() if x.is_floating_point() else x


def _run(function: Function, case: Any, trained: slice = slice(None)) -> tuple[list[Any], bool]:
    """Return the outputs and gradients, and whether anything that it was given has changed."""
    case = _each(_copy, case)
    floats = [x.requires_grad_() for x in _tensors(case) if x.is_floating_point()][trained]
    kept = {id(x) for x in floats}
    case = _each(lambda x: x if id(x) in kept else x.detach(), case)
    before = [x.detach().clone() for x in _tensors(case)]
    torch.manual_seed(0)
    try:
        results = _tensors(function(*case[0], **case[1]))
    except RuntimeError:  # Some functions refuse inputs that need a gradient.
        if not floats:
            raise
        return _run(function, case, slice(0))
    outputs = [y.detach().clone() for y in results]
    ends = [y for y in results if y.requires_grad and floats]
    upstream = [(torch.rand(y.shape) + 1).to(y.dtype) for y in ends]
    before += [each.clone() for each in upstream]
    gradients = torch.autograd.grad(ends, floats, upstream, materialize_grads=True) if ends else []
    return [*outputs, *gradients], not all(map(torch.equal, before, _tensors(case) + upstream))


def _differ(ours: list[Any], theirs: list[Any]) -> bool:
    def is_near(a: Any, b: Any) -> bool:
        share = 0.05 if a.element_size() < 4 else 1e-4
        return bool((_wide(a) - _wide(b)).abs().max() <= share * _wide(b).abs().max())

    return not all(is_near(a, b) for a, b in zip(ours, theirs, strict=False) if b.numel())


def _writes(function: Function, case: Any, reference: Any) -> bool:
    return _run(function, case, slice(0))[1] or _run(function, case)[1]


def _is_off(function: Function, case: Any, reference: Any) -> bool:
    return _differ(_run(function, case)[0], _run(reference or function, _each(_wide, case))[0])


def _heeds_strides(function: Function, case: Any, reference: Any) -> bool:
    dense = _each(lambda x: x.clone(memory_format=torch.contiguous_format), case)
    return _differ(_run(function, case)[0], _run(function, dense)[0])


def _raises(function: Function, case: Any, reference: Any) -> bool:
    """True if the forward or the backward raises where the reference's do not."""
    _run(reference or function, case)
    try:
        for _ in range(1 if reference else 100):  # A damaged heap may take a while to crash.
            _run(function, case)
    except Exception:
        return True
    return False


def _has_a_wrong_gradient(function: Function, case: Any, reference: Any) -> bool:
    if (reference and _raises(function, case, reference)) or _heeds_strides(function, case, None):
        return True
    if reference:  # With every input trained, and with all but the first.
        return any(
            _differ(_run(function, case, part)[0], _run(reference, _each(_wide, case), part)[0])
            for part in (slice(None), slice(1, None))
        )
    wide = _each(lambda x: _wide(_copy(x)).requires_grad_(x.is_floating_point()), case)

    def seeded(*_: Any) -> Any:
        torch.manual_seed(0)
        return tuple(_tensors(function(*wide[0], **wide[1])))

    return not torch.autograd.gradcheck(seeded, _tensors(wide), raise_exception=False)


def _is_uninitialised(function: Function, case: Any, reference: Any) -> bool:
    torch.use_deterministic_algorithms(True)  # New memory then holds NaN.
    has_nan = any(y.isnan().any() for y in _run(function, case, slice(0))[0])
    return has_nan or _heeds_strides(function, case, None)


def _overflows_a_grid(function: Function, case: Any, reference: Any) -> bool:
    try:
        _run(function, case)
    except wb.UnsupportedError as error:
        return "A GPU takes at most" in str(error)
    return False


_TESTS = {
    "shape": _raises,
    "mutation": _writes,
    "reference": _is_off,
    "precision": _is_off,
    "layout": _heeds_strides,
    "gradient": _has_a_wrong_gradient,
    "determinism": _is_uninitialised,
    "memory": _overflows_a_grid,
}


def is_confirmed(check: str, function: Function, case: Any, reference: Any = None) -> bool:
    """True if plain calls show that kind of fault on the case, or crash their process."""

    def attempt() -> None:
        os._exit(0 if check in _TESTS and _TESTS[check](function, case, reference) else 1)

    (process := multiprocessing.get_context("fork").Process(target=attempt)).start()
    process.join()
    return process.exitcode is not None and process.exitcode <= 0


def judge(
    report: wb.Report, why: str, function: Function, reference: Any = None
) -> tuple[str, str]:
    """Return how a check came out, and what it said. `why` explains a fault that is known."""
    cases = ((check, report[check].case) for check in report.failed)
    doubted = [k for k, case in cases if not (why and is_confirmed(k, function, case, reference))]
    if report.failed and not doubted:
        return "real fault", why
    return report.status, "\n".join([*(repr(report[k]) for k in doubted), *report._doubts])
