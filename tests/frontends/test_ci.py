"""The command line and the pytest plugin, run as CI would run them."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest

import workbench as wb

SQUARE = """
import numpy as np, workbench as wb

@wb.op
def square(x):
    return x * x

@square.backward
def _(grad, out, x):
    return {factor} * grad * x

square.example(np.linspace(-1, 1, 4))
"""
BARE = "import workbench as wb\n@wb.op\ndef bare(x):\n    return x + 1\n"


@pytest.fixture
def run(tmp_path):
    def run(program, *arguments):
        command = [Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        return done.returncode, done.stdout + done.stderr

    return run


def write_notebook(path, *cells):
    made = [
        nbformat.v4.new_code_cell(source, execution_count=i + 1)
        for i, (source, _) in enumerate(cells)
    ]
    for cell, (_, printed) in zip(made, cells, strict=True):
        cell.outputs = [nbformat.v4.new_output("stream", text=printed)] if printed else []
    nbformat.write(nbformat.v4.new_notebook(cells=made), path)


def test_exit_codes(run, folder):
    assert run("workbench", "check", "ops")[0] == 3
    (folder / "bare.py").write_text(BARE)
    status, output = run("workbench", "check", "ops")
    assert status == 3 and "for lack of an example: bare" in output
    (folder / "square.py").write_text(SQUARE.format(factor=2))
    status, output = run("workbench", "check", "ops")
    assert status == 0 and "1 op checked, 0 failures" in output and "example: bare" in output
    (folder / "square.py").write_text(SQUARE.format(factor=-2))
    status, output = run("workbench", "check", "ops/square.py", "ops/bare.py")
    assert status == 1 and "gradient FAILED" in output and "sign" in output
    (folder / "broken.py").write_text("def (")
    status, output = run("workbench", "check", "ops")
    assert status == 2 and "broken.py:1" in output
    for missing in ("nowhere.py", "nowhere.ipynb"):
        status, output = run("workbench", "check", missing)
        assert status == 2 and missing in output and "Traceback" not in output


def test_junit_xml_keeps_any_text_as_text(run, folder, tmp_path):
    nasty = "def f(x):\n    raise RuntimeError('</failure>&\\x00\\x1b')\nwb.op(f, name='<a>').example(1.0)\n"
    (folder / "ops.py").write_text(SQUARE.format(factor=2) + BARE + nasty)
    assert run("workbench", "check", "ops", "--junit-xml", "out/report.xml")[0] == 1
    (suite,) = ElementTree.parse(tmp_path / "out/report.xml").getroot()
    cases = {case.get("name"): case for case in suite}
    assert (suite.get("tests"), suite.get("failures"), len(cases)) == ("23", "1", 23)
    assert "</failure>&\\x00\\x1b" in cases["<a>::shape"].find("failure").text
    assert cases["bare::example"].find("skipped") is not None and not len(cases["square::gradient"])


def test_list(run, folder):
    (folder / "ops.py").write_text(SQUARE.format(factor=2) + BARE)
    status, output = run("workbench", "list", "ops")
    assert status == 0
    assert [line.split()[0] for line in output.splitlines()[2:]] == ["bare(x)", "square(x)"]
    assert run("workbench", "list", "nowhere")[0] == 2


@pytest.mark.parametrize(
    ("factor", "printed", "last", "status", "words"),
    [
        (2, "9.0\n", "pass", 0, "1 op checked"),
        (2, "10.0\n", "pass", 1, "cell 1 FAILED"),
        (3, "9.0\n", "pass", 1, "gradient FAILED"),
        (3, "9.0\n", "wb.reset()", 1, "gradient FAILED"),
        (
            2,
            "9.0\n",
            "import os\nwb.op(lambda x: os._exit(1), name='f').example(1.0)",
            1,
            "ended its process",
        ),
        (
            2,
            "9.0\n",
            "import os\nwb.op(lambda x: os.kill(os.getppid(), 9), name='f').example(1.0)",
            2,
            "the kernel died",
        ),
    ],
)
def test_a_changed_output_or_a_wrong_gradient_turns_a_notebook_red(
    run, folder, factor, printed, last, status, words
):
    write_notebook(
        folder / "a.ipynb",
        (SQUARE.format(factor=factor), ""),
        ("print(square(3.0))", printed),
        (last, ""),
    )
    got, output = run("workbench", "check", "ops")
    assert got == status and words in output


def test_a_cell_that_kills_the_kernel_fails_by_name(run, folder):
    write_notebook(folder / "a.ipynb", ("import os", ""), ("os._exit(1)", ""), ("pass", ""))
    status, output = run("workbench", "check", "ops")
    assert status and "cell 1 FAILED" in output and "The kernel died in this cell" in output
    assert "cell 2 FAILED" not in output


def test_warnings_skipped_cells_and_a_byte_order_mark_fail_no_notebook(run, folder):
    cells = (
        (SQUARE.format(factor=2), ""),
        ("import warnings; warnings.warn('old')", ""),
        ("1 / 0", ""),
    )
    write_notebook(path := folder / "a.ipynb", *cells)
    book = nbformat.read(path, 4)
    book.cells[2].metadata.tags = ["skip-execution"]
    path.write_text(nbformat.writes(book), "utf-8-sig")
    status, output = run("workbench", "check", "ops")
    assert status == 0, output


def test_a_file_that_is_not_a_notebook_is_an_error(run, folder):
    (folder / "a.ipynb").write_text("{")
    status, output = run("workbench", "check", "ops/a.ipynb")
    assert status == 2 and "JSON" in output


def test_pytest_gets_a_test_for_each_op_and_check(run, folder):
    (folder / "ops.py").write_text(SQUARE.format(factor=3) + BARE)
    write_notebook(folder / "a.ipynb", (SQUARE.format(factor=2), ""))
    status, output = run("pytest", "--workbench", "ops", "-v")
    assert status == 1 and "1 failed" in output and "constant factor" in output
    for line in (
        "ops::square::gradient FAILED",
        "ops::square::layout PASSED",
        "ops::bare::example SKIPPED",
        "a.ipynb::cell 0 PASSED",
        "a.ipynb::square::gradient PASSED",
    ):
        assert line in output
    assert run("pytest", "--workbench", "ops/ops.py", "-k", "layout")[0] == 0


def test_pytest_fails_with_nothing_to_check(run, folder):
    status, output = run("pytest", "--workbench", "ops")
    assert status == 1 and "nothing to check" in output


def test_the_plugin_imports_nothing_until_its_fixture_is_used(run, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_unused():\n    assert 'workbench' not in sys.modules\n"
        "def test_defines(bench):\n    import workbench as wb\n    wb.op(lambda x: x, name='f')\n    assert list(bench.registry) == ['f']\n"
        "def test_is_isolated(bench):\n    assert not bench.registry\n"
    )
    status, output = run("pytest")
    assert status == 0 and "3 passed" in output


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.heavy
def test_a_cluster_gives_the_local_report(bench, cluster, run, folder):
    (folder / "ops.py").write_text(
        SQUARE.format(factor=3)
        + 'square.reference(np.square)\nsquare.infer(lambda x: x)\nsquare.cpp("template <class T> void kernel(wb::In<T> x, wb::Out<T> y) { for (int64_t i = 0; i <= x.size; ++i) y[i] = x[i] * x[i]; }")'
    )
    write_notebook(folder / "a.ipynb", (SQUARE.format(factor=3), ""))
    square = wb.load(folder).square
    report = wb.check(square, executor=cluster.get_executor())
    assert report == wb.check(square) and "memory" in report.failed

    def tasks_run():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_run()
    there = run("workbench", "check", "ops", "--scheduler", cluster.scheduler.address)
    assert there == run("workbench", "check", "ops") and there[0] == 1
    assert tasks_run() - before == 2  # One for each op.


@pytest.mark.heavy
def test_a_cells_op_runs_under_map_blocks_and_an_edit_reaches_the_workers(kernel, cluster):
    kernel.quiet(
        f"import os, dask.array as da, distributed\nclient = distributed.Client({cluster.scheduler.address!r})\nGAIN = 2",
        "@wb.op\ndef gain(x):\n    assert os.getpid() != HERE or x.size < 2\n    return GAIN * x\nHERE = os.getpid()",
        "blocks = da.ones(8, chunks=2)\nkept = blocks.map_blocks(gain).persist()",
    )
    total = "print(blocks.map_blocks(gain).sum().compute())"
    assert kernel.run(total) == "16.0"
    kernel.quiet("GAIN = 3")
    assert kernel.run(total) == "24.0"
    kernel.quiet("@wb.op\ndef gain(x):\n    return GAIN * x + 1")
    assert kernel.run(total) == "32.0"
    assert kernel.run("print(kept.sum().compute())\nclient.close()") == "16.0"
