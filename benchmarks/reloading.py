"""Hot reload against the restart that it replaces, in a real kernel."""

import contextlib
import itertools
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jupyter_client.manager import run_kernel

import workbench as wb
from benchmarks.timing import report

OP = """
@wb.op
def op_{name}(x, *, scale: float = 1.0):
    return scale * x / ({constant} + np.abs(x))

@op_{name}.infer
def _(x):
    return x
"""


def write(folder: Path, file: int, constant: int = 1) -> None:
    ops = (OP.format(name=f"{file}_{i}", constant=constant) for i in range(5))
    (folder / f"f{file}.py").write_text(
        "import numpy as np\nimport workbench as wb\n" + "".join(ops)
    )


@contextlib.contextmanager
def op_folder(files: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        for file in range(files):
            write(Path(name), file)
        yield Path(name)


@contextlib.contextmanager
def kernel() -> Iterator[Callable[[str], None]]:
    with run_kernel(stderr=subprocess.DEVNULL) as client:

        def run_cell(code: str) -> None:
            reply = client.execute_interactive(code, output_hook=lambda _: None)["content"]
            assert reply["status"] == "ok", reply

        yield run_cell


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def restart(folder: Path) -> float:
    start = time.perf_counter()
    with kernel() as run_cell:
        run_cell(f"import workbench as wb; wb.load({str(folder)!r}).op_7_0(1.0)")
        return time.perf_counter() - start


def load_time(files: int) -> float:
    with op_folder(files) as folder, wb.Workbench() as bench:
        return seconds(lambda: bench.load(folder))


def with_ops_in_a_cell() -> dict[str, float]:
    """Timed inside the kernel, since a round trip varies by more than this."""
    text = "".join(OP.format(name=index, constant="K") for index in range(1000))
    timer = "min(timeit.repeat(lambda: get_ipython().run_cell('pass'), number=1, repeat=200))"
    with kernel() as run_cell, tempfile.NamedTemporaryFile("r") as file:
        report = f"print({timer}, file=open({file.name!r}, 'a'))"
        run_cell(f"import timeit, numpy as np; K = 1; {report}")
        run_cell("import workbench as wb" + text)
        run_cell(report)
        return dict(zip(("before importing workbench", "with them"), map(float, file), strict=True))


def registry_time(ops: int) -> float:
    with op_folder(0) as folder, wb.Workbench() as bench:
        text = "".join(OP.format(name=index, constant=1) for index in range(ops))
        (folder / "ops.py").write_text("import workbench as wb" + text)
        bench.load(folder)
        return seconds(lambda: repr(bench.registry))


def run() -> None:
    with op_folder(200) as folder:
        restarting = min(restart(folder) for _ in range(3))
        with kernel() as run_cell:
            constants = itertools.count(2)

            def edit_and_call() -> None:
                write(folder, 7, constant := next(constants))
                run_cell(f"assert ops.op_7_0(1.0) == 1 / {constant + 1}")

            def typical(action: Callable[[], object]) -> float:
                return statistics.median(seconds(action) for _ in range(40))

            plain = typical(lambda: run_cell("pass"))
            run_cell(f"import workbench as wb; ops = wb.watch({str(folder)!r})")
            times = {
                "start a kernel and load": restarting,
                "save one file, run a cell, get the result": typical(edit_and_call),
                "added to a cell when nothing changed": typical(lambda: run_cell("pass")) - plain,
            }
    report(
        "1,000 ops in 200 watched files",
        times,
        dict(zip(list(times)[1:], (0.02, 0.01), strict=True)),
    )
    loads = {f"{files:,} files": min(load_time(files) for _ in range(3)) for files in (200, 2000)}
    report("A first load, five ops to a file", loads)
    report("An empty cell, with 1,000 ops defined in a cell", with_ops_in_a_cell())
    shown = {f"{n:,} ops in one file": min(map(registry_time, [n] * 3)) for n in (100, 1000)}
    report("Showing the registry", shown)
