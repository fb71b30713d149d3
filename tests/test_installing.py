"""The package works away from its checkout, and the manual's examples run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def examples(page, language="python"):
    return "\n".join(blocks(page, language))


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=page.name, marks=[pytest.mark.heavy] * ("import torch" in block))
        for page in PAGES
        for block in blocks(page)
    ],
)
def test_an_example_runs_by_itself(block, tmp_path):
    (tmp_path / "example.py").write_text(block)
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize("name", ["ci.md", "embedding.md"])
def test_the_commands_of_a_page_run(name, save, tmp_path):
    import nbformat

    page = ROOT / "docs" / name
    save(softsign="@wb.op\ndef softsign(x): return x / (1 + abs(x))\nsoftsign.example(np.ones(3))")
    nbformat.write(nbformat.v4.new_notebook(), tmp_path / "analysis.ipynb")
    (tmp_path / "test_page.py").write_text(examples(page))
    script = examples(page, "sh") + "pytest test_page.py" * bool(examples(page))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", script], check=True, cwd=tmp_path, env=os.environ | {"PATH": path}
    )


def test_every_link_in_the_manual_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
        for target in re.findall(r"\]\(([^)#:]+)[)#]", prose):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_stored_notebook_has_no_widget_state(path):
    assert "widgets" not in json.loads(path.read_text())["metadata"]
    assert "vnd.jupyter.widget" not in path.read_text()


def test_importing_loads_nothing_heavy_but_numpy(python):
    heavy = "ml_dtypes cloudpickle ipywidgets matplotlib pygments IPython logging subprocess"
    program = "import sys\nwb.op(lambda x: x, name='f')(1)\nprint(*(name for name in sys.argv[1:] if name in sys.modules))"
    assert python(program, *heavy.split()) == ""


@pytest.mark.heavy
def test_an_installed_wheel_runs_the_manuals_examples(from_wheel, tmp_path):
    python = from_wheel
    for page in ("docs/editing.md", "docs/cpp.md"):
        subprocess.run([python, "-c", blocks(ROOT / page)[0]], check=True, cwd=tmp_path)
    copy = "from workbench.frontends.lab import *; copy_notebooks(Path())"
    subprocess.run([python, "-c", copy], check=True, cwd=tmp_path)
    assert (tmp_path / "tour.ipynb").exists()
    (package,) = python.parent.parent.glob("lib/*/site-packages/workbench")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert not (package.parent / "ge").exists()
