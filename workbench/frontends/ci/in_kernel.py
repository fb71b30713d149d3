"""The part of checking a notebook that runs in its kernel."""

import contextlib
import json
import pickle

from workbench.errors import UnsupportedError
from workbench.frontends.ci.paths import executor_at
from workbench.frontends.ci.results import results_of
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime.examples import Example, KeptExample

#: By name: which version of the op this is, a pickle of it, and its examples. A pickle keeps none
#: of the notebook's objects alive, which could change what its cells print.
_seen: dict[str, tuple[object, bytes, list[Example]]] = {}


def remember() -> None:
    """Keep each op as it is, in case a later cell resets the workbench or unregisters it."""
    for name, op in current().registry.items():
        examples = [kept.example for kept in op._lineage.examples]
        version = op.revision, [example.digest for example in examples]
        if name not in _seen or _seen[name][0] != version:
            _seen.pop(name, None)
            with contextlib.suppress(UnsupportedError):
                _seen[name] = version, pickle.dumps(op), examples


def check_all(log: str, seed: int, scheduler: str | None) -> None:
    ops: dict[str, Op] = dict(current().registry)
    for name in _seen.keys() - ops.keys():
        _, stored, examples = _seen[name]
        ops[name] = pickle.loads(stored)
        ops[name]._lineage.examples = [KeptExample(each, None, own=False) for each in examples]
    with executor_at(scheduler) as executor, open(log, "a") as file:
        for name in sorted(ops):
            for result in results_of(ops[name], seed, executor):
                print(json.dumps(result), file=file, flush=True)
