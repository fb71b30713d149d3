"""The calls that a standalone op is tested on, and what the live op gives for each."""

import builtins
import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.live.op import Op
from workbench.runtime import isolation, looking
from workbench.runtime.examples import Example
from workbench.saving import verifying
from workbench.saving.standalone.templates import testing

_REFUSALS = (ValueError, TypeError, AssertionError, NotImplementedError)


class Observed(NamedTuple):
    #: As the tests' `results` gives them. None if there are none, or if they are not repeatable.
    results: Any = None
    #: Whether each tensor and parameter has a gradient. For NumPy and JAX, one flag is for all.
    trains: tuple[bool, ...] = ()
    #: The name of the built-in error with which the op declines the call.
    refusal: str = ""


class Case(NamedTuple):
    name: str
    example: Example
    is_failure: bool
    observed: Observed


def library_of(op: Op) -> str:
    hosting = op._program().definition.hosting
    return str(hosting.host.name) if hosting else "numpy"


def results_template(library: str) -> tuple[Any, str]:
    module = (
        testing if library == "numpy" else importlib.import_module(f"{testing.__name__}_{library}")
    )
    return module, f"_{library}_results"


def options_of(op: Op, observed: Observed) -> dict[str, bool]:
    """Return the keywords of the `results` function."""
    definition, library = op._program().definition, library_of(op)
    mutates = definition.hosting.target.mutates if definition.hosting else definition.schema.mutates
    found = {"mutated": bool(mutates) and library != "jax"}
    found |= {
        "slope": library == "numpy" and any(observed.trains),
        "gradients": library == "jax" and any(observed.trains),
    }
    return {name: each for name, each in found.items() if each}


def arguments_of(
    op: Op, example: Example, trains: tuple[bool, ...] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return new ones, with any module first. With no `trains`, all floats require a gradient."""
    args, kwargs = example.arguments()
    args = (kwargs.pop("self"), *args) if "self" in kwargs else args
    if library_of(op) == "torch":
        for index, each in enumerate(_tensors(args, kwargs)):
            each.requires_grad_(
                each.is_floating_point() if trains is None else bool(trains and trains[index])
            )
    return args, kwargs


def _tensors(args: Any, kwargs: Any) -> list[Any]:
    torch, given = sys.modules["torch"], testing._leaves([args, kwargs])
    own = [x for each in given if isinstance(each, torch.nn.Module) for x in each.parameters()]
    return [*filter(torch.is_tensor, given), *own]


def _trains(op: Op, example: Example, results: Callable[..., Any]) -> tuple[bool, ...]:
    library, notes = library_of(op), op._catalog.notes(op._lineage)
    if "gradient" in notes or options_of(op, Observed()):
        return ()
    if library == "numpy":
        args = arguments_of(op, example, ())[0]
        is_flat = all(each is None or isinstance(each, np.ndarray) for each in args)
        return ("backward" in op._program().capabilities and is_flat and bool(args),)
    with contextlib.suppress(Exception):  # It is for inference only.
        if library == "jax":
            return (bool(results(op, *arguments_of(op, example, ()), gradients=True)[1]),)
        args, kwargs = arguments_of(op, example, None)
        tensors, reached = _tensors(args, kwargs), set()
        for index, each in enumerate(tensors):
            if each.requires_grad:
                each.register_hook(lambda g, index=index: None if g is None else reached.add(index))
        results(op, args, kwargs)
        return tuple(index in reached for index in range(len(tensors)))
    return ()


def _observe(op: Op, index: int) -> Observed:
    example, results = _examples(op)[index][1], getattr(*results_template(library_of(op)))
    with looking.leaving_no_trace(), np.errstate(all="ignore"):
        observed = Observed(trains=_trains(op, example, results))
        try:
            first, second = (
                results(op, *arguments_of(op, example, observed.trains), **options_of(op, observed))
                for _ in range(2)
            )
        except Exception as error:
            is_refusal = isinstance(error, _REFUSALS) and not isinstance(error, WorkbenchError)
            name = next(
                each.__name__ for each in type(error).__mro__ if hasattr(builtins, each.__name__)
            )
            return observed._replace(refusal=name * is_refusal)
    return observed._replace(results=None if difference(first, second) else first)


def difference(expected: Any, found: Any) -> str:
    """Return words for how two sets of results differ, or nothing."""
    try:
        testing._assert_close(found, expected)
    except (AssertionError, ValueError) as error:
        return " ".join(str(error).split())[:400] or "it has another shape"
    return ""


def _examples(op: Op) -> list[tuple[str, Example]]:
    lineage = op._lineage
    named = {"example": lineage.examples or verifying.guessed(op), "failure": lineage.failures}
    return [
        (f"{kind}_{n}", each) for kind, listed in named.items() for n, each in enumerate(listed, 1)
    ]


def cases_of(op: Op) -> list[Case]:
    """The op runs in a fork where it can, since a case that failed may crash it."""
    found = []
    with isolation.Worker(
        functools.partial(verifying.in_fork, op), spawn=False, tick=lambda: None
    ) as worker:
        for index, (name, example) in enumerate(_examples(op)):
            is_failure, observed = name.startswith("failure"), Observed()
            with contextlib.suppress(isolation.Lost):
                is_here = not verifying.can_fork(op)
                observed = (
                    _observe(op, index)
                    if is_here
                    else worker.run(_observe, index, seconds=verifying.SECONDS)
                )
            if is_failure or op._lineage.examples or observed.results:  # A guess may not fit.
                found.append(Case(name, example, is_failure, observed))
    return found
