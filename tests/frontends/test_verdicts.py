"""`workbench check` passes the sound notebooks, and no others."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbclient
import nbformat
import pytest

SQUARE = """
def define(name, factor, helper=lambda x: x):
    op = wb.op(lambda x: helper(x) * x, name=name)
    op.backward(lambda grad, out, x: factor * grad * x)
    op.example(np.linspace(-1, 1, 4))
    return op
"""
START = "import ctypes, functools, numpy as np, workbench as wb" + SQUARE


def write(path, *cells, run=False):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    if run:
        nbclient.execute(notebook)
    nbformat.write(notebook, path)
    return path


def check(*arguments, program="workbench"):
    command = [
        Path(sys.executable).with_name(program),
        *["check"] * (program == "workbench"),
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    return done.returncode, done.stdout + done.stderr


def test_every_op_that_a_notebook_defined_is_checked(tmp_path):
    cells = [
        START,
        "define('dispatching', 3, functools.singledispatch(lambda x: x));",
        "libc = ctypes.CDLL(None)\ndefine('foreign', 3, lambda x: x * libc.abs(1));",
        "define('brief', 3); define('twice', 3); wb.reset(); define('twice', 2);",
        "with wb.Workbench(): define('isolated', 3)",
        "define('mended', 3)(1.0); define('dropped', 3); wb.registry.unregister('dropped')",
        "define('mended', 2);",
    ]
    status, output = check(write(tmp_path / "a.ipynb", *cells))
    assert status == 1 and "8 ops checked" in output
    assert (
        "Failed: brief, dispatching, dropped, foreign, isolated, twice (earlier op 1)\n" in output
    )


def test_a_cell_whose_reply_is_an_error_fails(tmp_path):
    cells = (
        "%%kernel f\nvoid kernel() {}",
        START,
        "%tiemit 1",
        "define('f', 2);",
        "# NBVAL_RAISES_EXCEPTION\n1 / 0",
    )
    status, output = check(write(tmp_path / "a.ipynb", *cells))
    assert status == 1 and "cell 0 FAILED" in output and "cell 2 FAILED" in output
    assert "2 failures" in output and "tiemit" in output


def test_a_freshly_saved_notebook_passes_whatever_it_shows_and_is_named(tmp_path):
    (tmp_path / "beside.txt").touch()
    shown = (
        "wb.timeit(f)",
        "print(wb.timeit(f))",
        "wb.timeit(f)[0]",
        "wb.check(f)",
        "wb.dashboard()",
        "wb.playground(f)",
    )
    path = write(tmp_path / "shown.ipynb", START, "f = define('f', 2)", *shown, run=True)
    assert (
        check(path, "--nbval", "--nbval-current-env", "-pno:cacheprovider", program="pytest")[0]
        == 0
    )
    cells = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);", "f", *shown
    path = write(tmp_path / "[draft] a::b.ipynb", START, "f = define('f', 2)", *cells, run=True)
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("open('beside.txt').close()"))
    nbformat.write(notebook, path)
    status, output = check(path)
    assert status == 0 and "1 op checked" in output, output


@pytest.mark.parametrize("gradients", ["(grad * w, None)", "(None, None)"])
def test_remarks_reach_the_console_and_the_junit_file(save, tmp_path, gradients):
    text = f"f = wb.op(lambda x, w: x * float(w), name='f')\nf.backward(lambda grad, out, x, w: {gradients})\nf.example(np.ones(3), np.ones(()))"
    status, output = check(save(a=text), "--junit-xml", tmp_path / "report.xml")
    case = ElementTree.parse(tmp_path / "report.xml").find(".//*[@name='f::gradient']")
    assert status == 0
    for said in (output, "".join(case.itertext())):
        assert "gives no gradient for" in said and "'w'" in said
