"""`pytest --workbench PATH`: a test for each op and check."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from workbench.errors import LoadError
from workbench.frontends.ci import paths
from workbench.frontends.ci.results import (
    SEARCH,
    CiResult,
    Options,
    has_example,
    no_example,
    results_of,
)
from workbench.live.op import Op
from workbench.live.workbench import Workbench
from workbench.runtime.examples import CHECK_NAMES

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
            ours.append(node.test(CiResult("", "ops", "error", NOTHING)))
        for test in ours:
            session.ihook.pytest_itemcollected(item=test)
        items += ours


class _Source(pytest.File):
    def collect(self) -> "Iterator[_Test]":
        if paths.is_notebook(self.path):  # Only running it tells which ops it has.
            yield from map(self.test, paths.results_at(self.path, Options()))
            return
        bench = Workbench()
        self.config.add_cleanup(bench.close)
        try:
            ops = bench.load(self.path).ops
        except LoadError as error:
            yield self.test(CiResult("", "load", "error", str(error)))
            return
        for op in ops.values():
            yield from self._tests_of(op) if has_example(op) else [self.test(no_example(op))]

    def _tests_of(self, op: Op) -> "Iterator[_Test]":
        everything = functools.cache(lambda: {each.test: each for each in results_of(op)})

        def result(check: str) -> CiResult:
            found = everything().get(check) or everything()["check"]
            doubt = everything().get(SEARCH) if check == CHECK_NAMES[0] else None
            return doubt or found

        for check in CHECK_NAMES:
            yield self.test(CiResult(op.name, check, ""), functools.partial(result, check))

    def test(self, result: CiResult, find: Callable[[], CiResult] | None = None) -> "_Test":
        test = _Test.from_parent(self, name=result.name)
        test.is_check, test.find = result.is_check, find or (lambda: result)
        return test


class _Test(pytest.Item):
    is_check: bool
    find: Callable[[], CiResult]

    def runtest(self) -> None:
        result = self.find()
        if result.remarks:
            self.user_properties.append(("remarks", result.remarks))
            self.add_report_section("call", "remarks", result.remarks)
        if result.status in ("failed", "error") or result.test == SEARCH:
            pytest.fail(result.message, pytrace=False)
        if result.status != "passed":
            prefix = "inconclusive: " if result.status == "inconclusive" else ""
            raise pytest.skip.Exception(prefix + result.message, _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        ours = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if ours else super().repr_failure(excinfo, style)
