"""Loading a new module in another process, and comparing its ops with the live ones."""

import functools
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.interpreter import detection
from workbench.live import diff
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime import isolation, looking
from workbench.runtime.examples import Example
from workbench.schema.dtypes import is_inexact

#: The CPU time that an op's examples may take. If they take more, they are not compared.
SECONDS = 60.0
#: By label, what the examples of one op gave.
Outcome = dict[str, Any]


def verify(module: Path, ops: list[Op]) -> None:
    """Raise unless the module loads, and its ops give the same results and gradients."""
    expected = {op.name: outcome for op in ops if (outcome := _repeatable_outcome(op))}
    answer = module.with_suffix(".outcome")
    command = [sys.executable, "-P", "-m", __name__, str(module), str(answer), *expected]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        problem = done.stderr.rpartition("LoadError: ")[2].strip()
        problem = problem.replace(f"{module.parent}{os.sep}", "")
        raise UnsupportedError(f"Nothing was saved, since the module would not load: {problem}")
    for name, found in pickle.loads(answer.read_bytes()).items():
        require_same(name, expected[name], found)


def require_same(name: str, expected: Outcome, found: Outcome) -> None:
    for label, array in expected.items():
        if not _is_close(array, other := found.get(label)):
            errors = (each for each in found.values() if isinstance(each, str))
            how = next(errors, "it is missing") if other is None else diff.movement(array, other)
            raise UnsupportedError(
                f"[{name}] Nothing was saved, since the module would give another {label}: {how}. "
                "The op depends on something that its code does not show, such as a library's "
                "setting or a patch. Make that part of the op."
            )


def _is_close(expected: Any, found: Any) -> bool:
    """Another number of threads may round differently."""
    if not isinstance(found, np.ndarray):
        return False
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return False
    if not is_inexact(expected.dtype):
        return bool(np.array_equal(expected, found))
    a, b = expected.astype(complex), found.astype(complex)
    tolerance = {8: 1e-12, 16: 1e-12, 4: 1e-5}.get(expected.itemsize, 1e-2)
    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, 0, tolerance * largest, equal_nan=True))


def _repeatable_outcome(op: Op) -> Outcome:
    """Leave out what a second run gives differently, such as a time or a count of calls."""
    if not can_fork(op):
        first, second = _twice(op)
    else:
        make = functools.partial(in_fork, op)
        with isolation.Worker(make, spawn=False, tick=lambda: None) as worker:
            try:
                first, second = worker.run(_twice, seconds=SECONDS)
            except isolation.Lost:
                return {}
    arrays = {label: each for label, each in first.items() if isinstance(each, np.ndarray)}
    return {label: each for label, each in arrays.items() if _is_close(each, second.get(label))}


def can_fork(op: Op) -> bool:
    program = op._program()
    code, snapshot, hosting = (
        program.definition.code,
        program.fingerprint.snapshot,
        program.definition.hosting,
    )
    used = [each for each in ("torch", "jax") if detection.uses(each, code, snapshot)]
    used += [each.arrays for each in program.definition.kernels.values()] + [
        hosting and hosting.host.name
    ]
    return not any(map(isolation.cannot_fork, used))


def in_fork(op: Op) -> Op:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its pool of threads is not forked.
    return op


def _twice(op: Op) -> tuple[Outcome, Outcome]:
    return _outcome(op), _outcome(op)


def _outcome(op: Op) -> Outcome:
    found = Outcome()
    for number, example in enumerate(op._lineage.examples or guessed(op), 1):
        with looking.leaving_no_trace():
            random.seed(0)
            np.random.seed(0)
            results = diff.run(op._lineage, op._program(), None, example)
        where = f"for example {number}" if op._lineage.examples else "for a ramp of numbers"
        named = {"call": results} if isinstance(results, Exception) else results
        for label, each in named.items():
            is_error = isinstance(each, Exception)
            label = label if " " in label else f"result {label!r}"
            found[f"{label} {where}"] = f"it raises {each!r}" if is_error else np.array(each)
    return found


def guessed(op: Op) -> list[Example]:
    definition = op._program().definition
    try:
        if definition.hosting:
            return [definition.hosting.guess_example()]
        return [op._as_example(tuple(np.linspace(-3, 3, 64) for _ in definition.schema.inputs), {})]
    except WorkbenchError:
        return []


if __name__ == "__main__":
    path, answer, *names = sys.argv[1:]
    loaded = current().load(path).ops
    outcomes = {name: _outcome(loaded[name]) for name in names}
    Path(answer).write_bytes(pickle.dumps(outcomes))
