"""`pytest --workbench PATH`: a test for each op and check."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from workbench.checks.judges import JUDGES
from workbench.errors import LoadError
from workbench.frontends.ci import paths
from workbench.frontends.ci.outcomes import Outcome, has_example, no_example, outcomes_of
from workbench.live.op import Op
from workbench.live.workbench import Workbench

NOTHING = "There is nothing to check: no op here has an example."


class Collecting:
    def __init__(self, given: list[str]) -> None:
        self._paths = paths.expand(given)

    @pytest.hookimpl(tryfirst=True)  # Before -k and -m choose among the items.
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        ours: list[_Test] = []
        for path in self._paths:
            node = _Source.from_parent(session, path=path.absolute(), nodeid=path.as_posix())
            ours += node.collect()
        if not any(test.is_check for test in ours):
            ours.append(node.test(Outcome("", "ops", "error", NOTHING)))
        for test in ours:
            session.ihook.pytest_itemcollected(item=test)
        items += ours


class _Source(pytest.File):
    def collect(self) -> "Iterator[_Test]":
        if paths.is_notebook(self.path):  # Only running it tells which ops it has.
            yield from map(self.test, paths.outcomes_at(self.path, 0, None))
            return
        bench = Workbench()
        self.config.add_cleanup(bench.close)
        try:
            ops = bench.load(self.path).ops
        except LoadError as error:
            yield self.test(Outcome("", "load", "error", str(error)))
            return
        for op in ops.values():
            yield from self._tests_of(op) if has_example(op) else [self.test(no_example(op))]

    def _tests_of(self, op: Op) -> "Iterator[_Test]":
        everything = functools.cache(lambda: {each.test: each for each in outcomes_of(op)})

        def outcome(check: str) -> Outcome:
            return everything().get(check) or everything()["check"]

        for check in JUDGES:
            yield self.test(Outcome(op.name, check, ""), functools.partial(outcome, check))

    def test(self, outcome: Outcome, find: Callable[[], Outcome] | None = None) -> "_Test":
        test = _Test.from_parent(self, name=outcome.name)
        test.is_check, test.find = outcome.is_check, find or (lambda: outcome)
        return test


class _Test(pytest.Item):
    is_check: bool
    find: Callable[[], Outcome]

    def runtest(self) -> None:
        outcome = self.find()
        if outcome.status in ("failed", "error"):
            pytest.fail(outcome.message, pytrace=False)
        if outcome.status != "passed":
            prefix = "inconclusive: " * (outcome.status == "inconclusive")
            raise pytest.skip.Exception(prefix + outcome.message, _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        ours = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if ours else super().repr_failure(excinfo, style)
