import os
import sys

import pytest

from workbench.frontends import cli


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The command that JupyterLab would be started with. The browser test starts it for real."""
    command = []

    def execv(_, words):
        command.extend(words)
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name)
    monkeypatch.setattr(os, "execv", execv)
    return command


def test_it_copies_the_notebooks_and_overwrites_none(started, tmp_path):
    (tmp_path / "tour.ipynb").write_text("mine")
    cli.main(["lab", str(tmp_path), "--port", "9999"])
    assert (tmp_path / "tour.ipynb").read_text() == "mine"
    assert "wb.check" in (tmp_path / "checking.ipynb").read_text()
    assert started[-2:] == ["--port", "9999"]


def test_it_has_a_default_folder(started, tmp_path):
    cli.main(["lab", "--no-browser"])
    assert (tmp_path / "workbench-notebooks/tour.ipynb").exists()


def test_it_says_how_to_install_jupyterlab(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert cli.main(["lab"]) == 2
    assert "op-workbench[lab]" in capsys.readouterr().err
