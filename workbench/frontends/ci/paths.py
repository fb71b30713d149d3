"""The sources and notebooks that a path on the command line stands for."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from workbench.errors import LoadError, UnsupportedError
from workbench.frontends.ci.results import CiResult, Options, results_of
from workbench.interpreter import gpus
from workbench.live.workbench import Workbench
from workbench.simulating.simulation import simulate_cuda


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb" and not path.is_dir()


def expand(paths: list[str]) -> list[Path]:
    """A folder stands for its op files, and then for each notebook directly inside it."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        inside = sorted(path.iterdir()) if path.is_dir() else []
        notebooks = [p for p in inside if is_notebook(p) and not p.name.startswith((".", "_"))]
        for each in (path, *notebooks):
            found.setdefault(each.resolve(), each)
    return list(found.values())


def results_at(path: Path, options: Options) -> Iterator[CiResult]:
    if is_notebook(path):
        from workbench.frontends.ci.notebooks import run_notebook

        yield from run_notebook(path, options)
        return
    if options.simulates:
        simulate_cuda(options.gpu or gpus.DEFAULT.name, force=True)
    if options.task:
        from workbench.frontends.ci import tasks

        yield from tasks.results(path, Path(options.task), options)
        return
    with Workbench() as bench, executor_at(options.scheduler) as executor:
        try:
            source = bench.load(path)
        except LoadError as error:
            yield CiResult("", "load", "error", str(error))
            return
        for op in source.ops.values():
            if options.selects(op.name):
                yield from results_of(op, options, executor)


@contextlib.contextmanager
def executor_at(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise UnsupportedError(
            'A scheduler needs Dask. Install it with: pip install "op-workbench[dask]"'
        ) from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnsupportedError(f"The Dask scheduler cannot be reached: {error}") from None
    with client:
        # Not pure: the same op may be checked again after a file that it reads has changed.
        yield client.get_executor(pure=False)
