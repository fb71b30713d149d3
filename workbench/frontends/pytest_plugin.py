"""The pytest plugin. pytest loads it on every run, so it imports the workbench only on use."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from workbench.live.workbench import Workbench

# What we display that differs between runs or machines, as text and as HTML.
_VARYING = {
    r"(?s)revision +backend +per call +relative.*": "timings",
    r"\d+\.\d% of the time": "a share of the time",
    r"(?s)>per call<.*": ">timings",
    r"(Timing\(revision=.*?seconds=)[^,]*": r"\1",
    r"\(\d+\s+cases?\)": "(some cases)",
    r"sizes: (\S+\s+\([\d\s,to]*\)(,\s+)?)+": "some sizes",
    r"(wb_kernel(?:\s|<[^>]*>)+)\d+ *": r"\1",
}


def pytest_runtest_call(item: pytest.Item) -> None:
    getattr(item.parent, "sanitize_patterns", {}).update(_VARYING)  # For nbval.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workbench").addoption(
        "--workbench",
        action="append",
        default=[],
        metavar="PATH",
        help="add a test for each op and check in a file, folder or notebook (repeatable)",
    )


def pytest_configure(config: pytest.Config) -> None:
    if paths := config.getoption("workbench"):
        from workbench.frontends.ci.collecting import Collecting

        config.pluginmanager.register(Collecting(paths))


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Under `workbench run --check`, a worker of pytest-xdist gets no time for checks at exit."""
    checking = sys.modules.get("workbench.simulating.checking")
    if checking and hasattr(session.config, "workerinput"):
        checking.check_all()


@pytest.fixture
def bench() -> "Iterator[Workbench]":
    """An isolated workbench, which is the current one until the test ends."""
    from workbench.live.workbench import Workbench

    with Workbench() as bench:
        yield bench
