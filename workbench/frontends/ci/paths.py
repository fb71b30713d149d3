"""The sources and notebooks that a path on the command line stands for."""

from collections.abc import Iterator
from pathlib import Path

from workbench.errors import LoadError
from workbench.frontends.ci.cluster import executor_at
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
