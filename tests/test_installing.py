"""The package works away from its checkout, and the manual's examples run."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.heavy] * ("import torch" in examples(page))
        )
        for page in PAGES
        if examples(page)
    ],
)
def test_the_examples_of_a_page_run(python, page):
    python(examples(page))


def test_importing_loads_nothing_heavy_but_numpy(python):
    heavy = "ml_dtypes cloudpickle watchfiles ipywidgets IPython logging subprocess"
    program = "import sys\nwb.op(lambda x: x, name='f')(1)\nprint(*(name for name in sys.argv[1:] if name in sys.modules))"
    assert python(program, *heavy.split()) == ""


@pytest.mark.heavy
@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_an_installed_copy_runs_the_readme(request, tmp_path, origin):
    python = request.getfixturevalue(origin)
    for page in ("README.md", "docs/cpp.md"):
        subprocess.run([python, "-c", examples(ROOT / page)], check=True, cwd=tmp_path)
    copy = "from workbench.frontends.lab import *; copy_notebooks(Path())"
    subprocess.run([python, "-c", copy], check=True, cwd=tmp_path)
    assert (tmp_path / "tour.ipynb").exists()
    (package,) = python.parent.parent.glob("lib/*/site-packages/workbench")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert not (package.parent / "ge").exists()
