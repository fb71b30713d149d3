"""The part of checking a notebook that runs in its kernel."""

import functools
import itertools
import json
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

from workbench.errors import UnsupportedError
from workbench.frontends.ci.cluster import executor_at
from workbench.frontends.ci.results import CiResult, Options, explain, results_of
from workbench.live import copies
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime import catalog
from workbench.runtime.examples import KeptExample
from workbench.runtime.lineage import Lineage


class _Ended(NamedTuple):
    name: str
    revive: Callable[[], Op]
    given: list[KeptExample]


#: By all that tells one from another, the ops that were reset, unregistered or unloaded.
_ended: dict[object, _Ended] = {}


def _key(lineage: Lineage) -> object:
    digest = lineage.fingerprint and lineage.has_calls and lineage.fingerprint.digest
    return lineage.name, digest or "", tuple(example.digest for example in lineage.examples)


def remember(lineage: Lineage) -> None:
    """Keep an op that is about to end."""
    program = lineage.current
    if program is None or lineage.handle is None:
        return
    revive: Callable[[], Op]
    try:  # A pickle keeps none of the notebook's objects alive, which could change what it prints.
        revive = functools.partial(pickle.loads, pickle.dumps(_handle(lineage)))
    except UnsupportedError:
        revive = functools.partial(copies.pinned, program)
    _ended[_key(lineage)] = _Ended(lineage.name, revive, list(lineage.given))


def _handle(lineage: Lineage) -> Op:
    op: Op = lineage.handle
    return op


def check_all(log: str, *given: Any) -> None:
    options = Options(*given)
    with executor_at(options.scheduler) as executor, open(log, "a") as file:
        for result in _results(options, executor):
            print(json.dumps(result), file=file, flush=True)


def _results(options: Options, executor: Executor | None) -> Iterator[CiResult]:
    living = {_key(op._lineage): op for op in current().registry.values()}
    for other in list(catalog.CATALOGS):
        other.settle_all()
        with_examples = (each for each in list(other.lineages.values()) if each.has_calls)
        living = {_key(each): _handle(each) for each in with_examples if _is_users(each)} | living
    every = [_Ended(op.name, functools.partial(_handle, op._lineage), []) for op in living.values()]
    every += [each for key, each in reversed(_ended.items()) if key not in living]
    for name, namesakes in itertools.groupby(sorted(every, key=_name), _name):
        for index, each in enumerate(namesakes if options.selects(name) else ()):
            label = f"{name} (earlier op {index})" if index else name
            try:
                op = each.revive()
            except Exception as error:
                yield CiResult(label, "check", "error", f"It was not checked: {explain(error)}")
                continue
            op._lineage.given += each.given
            yield from (result._replace(op=label) for result in results_of(op, options, executor))


def _is_users(lineage: Lineage) -> bool:
    return lineage.current is not None and not lineage.current.definition.twin


def _name(op: _Ended) -> str:
    return op.name
