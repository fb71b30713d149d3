"""`workbench run`, and `workbench check --simulate-cuda`, as CI would run them."""

import json
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest

HERE = Path(__file__).parent
WORKBENCH = Path(sys.executable).with_name("workbench")


@pytest.fixture
def run(tmp_path):
    shutil.copy(HERE / "kernels.py", tmp_path)

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        command = [WORKBENCH, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        found = tmp_path / "found.json"
        done.data = json.loads(found.read_text()) if found.exists() else None
        return done

    return run


def test_a_fault_in_a_child_fails_the_run_even_if_it_is_caught(run, tmp_path):
    done = run(
        *("run", "--gpu", "A100", "--json", "found.json", "main.py", "--json", "--", "-m"),
        main="""
        import subprocess, sys
        print(sys.argv[1:], flush=True)
        subprocess.run([sys.executable, "child.py"])
        """,
        child="""
        import contextlib, torch, kernels
        print(torch.cuda.get_device_capability())
        for size in (64, 70, 200):
            with contextlib.suppress(RuntimeError):
                kernels.unmasked(torch.ones(size).cuda())
        """,
    )
    assert (done.returncode, done.stdout) == (1, "['--json', '--', '-m']\n(8, 0)\n")
    assert done.stderr.count("loads outside") == 1 and "3 Triton launches" in done.stderr
    stored = json.loads((HERE / "run_format_1.json").read_text())
    stored["findings"][0]["file"] = str(tmp_path / "kernels.py")
    assert {key: done.data[key] for key in stored} == stored


def test_check_goes_past_a_suites_own_inputs(run, tmp_path):
    done = run(
        *("run", "--check", "--json", "found.json", "-m", "pytest", "-n", "2", "test_it.py"),
        test_it="""
        import pytest, torch, kernels

        @pytest.mark.parametrize("size", [4096, 128, 256, 512, 1024])
        @pytest.mark.parametrize("f", [kernels.double, kernels.unmasked])
        def test_forward(f, size):
            assert f(torch.ones(size, device="cuda")).sum() == 2 * size

        def test_others():
            kernels.Triple.apply(x := torch.ones(64, device="cuda", requires_grad=True)).sum().backward()
            kernels.double_in_place(x.grad)
        """,
    )
    assert done.returncode == 1 and "11 passed" in done.stdout and not done.data["findings"]
    reports = {each["op"]: each for each in done.data["reports"]}
    failed = {name: each["failed"] for name, each in reports.items()}
    assert failed == {
        "double": [],
        "double_in_place": [],
        "unmasked": ["memory"],
        "Triple": ["gradient"],
    }
    (tmp_path / "again.py").write_text(
        reports["unmasked"]["checks"]["memory"]["failures"][0]["reproducer"]
    )
    again = subprocess.run([sys.executable, tmp_path / "again.py"], capture_output=True, text=True)
    assert again.returncode == 1 and "loads outside 'x'" in again.stderr


def test_the_programs_status_and_interrupt_pass_through(run, tmp_path):
    assert run("run", "-m", "main", main="raise SystemExit(7)").returncode == 7
    (tmp_path / "main.py").write_text(
        "import signal, sys\nsignal.signal(2, lambda *_: sys.exit(9))\nprint(flush=True)\nsys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([WORKBENCH, "run", "main.py"], cwd=tmp_path, **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 9


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run", "needs a script"),
        ("run nowhere.py", "no such file"),
        ("run -m json.nowhere", "no such module"),
        ("run --gpu H1 kernels.py", "No GPU is named"),
        ("run broken.ipynb", "not a notebook"),
        ("check --gpu H1 kernels.py", "No GPU is named"),
    ],
)
def test_bad_input_gets_one_line(run, tmp_path, command, words):
    (tmp_path / "broken.ipynb").write_text("{")
    done = run(*command.split())
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1


def test_a_notebook_from_a_gpu(run, tmp_path):
    def write(*sources):
        cells = [nbformat.v4.new_code_cell(each, execution_count=1) for each in sources]
        cells[0].outputs = [nbformat.v4.new_output("stream", text="from another device\n")]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "gpu.ipynb")

    start = "%matplotlib inline\n" + (HERE / "kernels.py").read_text()
    write(start, "print(double(torch.ones(70).cuda()).sum().item())")
    assert run("check", "--simulate-cuda", "gpu.ipynb").returncode == 0
    write(
        start, "try:\n    race()\nexcept RuntimeError:\n    pass", "unmasked(torch.ones(7).cuda())"
    )
    done = run("check", "--simulate-cuda", "gpu.ipynb")
    assert done.returncode == 1 and "races FAILED" in done.stdout and "cell 2 FAILED" in done.stdout
    done = run("run", "--json", "found.json", "gpu.ipynb")
    assert done.returncode == 1 and "loads outside" in done.stdout
    found = [(each["check"], Path(each["file"]).name) for each in done.data["findings"]]
    assert found == [("races", "gpu.ipynb"), ("memory", "gpu.ipynb")]
