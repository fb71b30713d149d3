"""`wb.save`, from the cells of a real kernel to a module in a new process."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import workbench as wb

CELLS = [
    """
    import math, functools, enum
    from dataclasses import dataclass
    from numpy import tanh as squash
    import json
    # Chosen by eye.
    SCALE = math.sqrt(2 / math.pi)  # About 0.8.
    TABLE = np.random.default_rng(0).normal(size=200)
    @dataclass
    class Config:
        gain: float = 1.0
    config = Config(gain=3.0)
    """,
    '''
    @wb.op
    def gelu(x, *, k: float = SCALE):
        """A smooth ReLU."""
        return config.gain * inner(x, k) + float(TABLE[7])  # The helper comes later.
    gelu.infer(lambda x: x)
    gelu.example(np.linspace(-1, 1, 6, dtype=np.float32))
    ''',
    "def inner(x, k): return x * (1 + squash(k * x))\nTABLE = TABLE.astype(np.float32)",
    """
    def make(n):
        @gelu.kernel("looped")
        def _(x, *, k):
            return sum(config.gain / n * inner(x, k) for _ in range(n)) + float(TABLE[7])
    make(2)
    @gelu.reference
    def exact(x, k): return 3 * x * (1 + np.tanh(k * x)) + float(TABLE[7])
    gelu.use("python");
    """,
    """
    half = lambda x: x / 2
    @wb.op(name="running sum", outputs=("total",))
    class Running:
        def __init__(self):
            self.seen = 0
        def execute(self, x):
            self.seen += 1
            return half(gelu(x)) + self.seen
    Running.waive("determinism", "it counts its calls")
    twice = wb.op(lambda x: 2 * x, name="twice"); twice.infer(lambda x: x);
    twice.example(np.ones(3, np.float32))
    """,
    "%%kernel twice --flags -DK=2\nvoid kernel(wb::In<float> x, wb::Out<float> y) { for (int i = 0; i < x.size; ++i) y[i] = K * x[i]; }",
    "%%kernel twice backward\ntemplate <class T> void kernel(wb::In<T> g, wb::In<T> y, wb::In<T> x, wb::Out<T> d) { for (int i = 0; i < x.size; ++i) d[i] = 2 * g[i]; }",
]


def test_a_notebook_becomes_a_module_that_behaves_the_same(kernel, tmp_path, python):
    for cell in CELLS:
        kernel.run(cell)
    kernel.run(f"wb.save([Running, twice], {str(tmp_path / 'ops/mine.py')!r})")
    text = (tmp_path / "ops/mine.py").read_text()
    assert "# Chosen by eye.\nSCALE = math.sqrt(2 / math.pi)  # About 0.8." in text
    assert text.index("def inner") < text.index("def gelu") < text.index("class Running")
    assert "# The helper comes later." in text and "json" not in text
    calls = "x = np.ones(2, 'f'); ops = wb.registry; print(ops.gelu.on('looped')(x), ops['running sum'].holder()(x), ops.twice.vjp(x)[1](x), [(op.backends, op._program().chosen) for op in ops.values()])"
    for opening in (
        f"wb.load({str(tmp_path / 'ops')!r})",
        f"import sys; sys.path.append({str(tmp_path / 'ops')!r}); import mine",
    ):
        assert python(f"{opening}\n{calls}") == kernel.run(calls)
    for command in (["workbench", "check", "ops"], ["ruff", "check", "--isolated", "ops"]):
        subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True)


def shifted(by):
    table = np.full(100, by)
    return wb.op(lambda x: x + table[0], name="shifted")


def test_it_replaces_only_its_own_unedited_files(bench, tmp_path):
    path = tmp_path / "ops.py"
    wb.save(shifted(1), path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    _, table = wb.save(shifted(2), path)
    for edited, words in (
        (table, "was edited"),
        (path, "was edited"),
        (tmp_path / "other.py", "not written by"),
    ):
        with edited.open("ab") as file:
            file.write(b"\n# Mine.\n")
        with pytest.raises(FileExistsError, match=words):
            wb.save(shifted(3), edited.with_name(edited.name.split(".")[0] + ".py"))
        assert edited.read_bytes().endswith(b"# Mine.\n")
        wb.save(shifted(2), path, overwrite=True)


def test_a_save_replaces_no_other_op_and_no_weights(bench, tmp_path):
    module, weights = tmp_path / "ops.py", tmp_path / "model.safetensors"
    wb.save(wb.op(lambda x: x + 1, name="first"), module)
    safetensors.numpy.save_file({"weight": np.ones(3)}, weights)
    before, second = [module.read_bytes(), weights.read_bytes()], wb.op(lambda x: -x, name="second")
    second.example(np.ones(2))
    with pytest.raises(FileExistsError, match="holds first"):
        wb.save(second, module)
    with pytest.raises(FileExistsError, match="other than its examples"):
        second.save_examples(weights)
    assert [module.read_bytes(), weights.read_bytes()] == before
    second.save_examples(weights, overwrite=True)
    second.save_examples(weights)


def test_between_any_two_renames_the_module_is_the_old_op_or_the_new(bench, tmp_path, monkeypatch):
    def version(n):
        table = np.random.default_rng(n).random(500)
        return wb.op((lambda x: x + table.sum()) if n else (lambda x: x * table.sum()), name="f")

    def replace(source, target):
        rename(source, target)
        if os.fspath(target).startswith(os.fspath(tmp_path)) and "pycache" not in os.fspath(target):
            with wb.Workbench():
                seen.append(float(runpy.run_path(path)["f"](2.0)))

    path, rename, seen = str(tmp_path / "ops.py"), os.replace, []
    old = float(version(0)(2.0))
    wb.save(version(0), path)
    new = float((op := version(1))(2.0))
    monkeypatch.setattr(os, "replace", replace)
    wb.save(op, path)
    assert seen[1:] and {*seen} <= {old, new} and len(os.listdir(tmp_path)) == 2


def test_what_is_not_source_is_named_and_nothing_is_written(bench, tmp_path):
    with open(__file__) as log:
        op = wb.op(lambda x: x + log.tell(), name="logged")
        with pytest.raises(wb.UnsupportedError, match="uses 'log', which is an open file"):
            wb.save(op, tmp_path / "ops/a.py")
    assert not os.listdir(tmp_path)


def test_a_failed_save_leaves_the_old_files_whole(bench, tmp_path, monkeypatch):
    files = wb.save(shifted(1), tmp_path / "ops.py")
    before, replace = [each.read_bytes() for each in files], os.replace
    monkeypatch.setattr(
        os, "replace", lambda a, b: replace(a, b if b != files[0] else tmp_path / "no/such")
    )
    with pytest.raises(OSError):
        wb.save(shifted(2), files[0])
    assert [each.read_bytes() for each in files] == before and len(os.listdir(tmp_path)) == 2


def test_a_rolled_back_op_is_saved_as_it_runs(kernel, tmp_path):
    kernel.quiet("K = 2", "f = wb.op(lambda x: K * x, name='f')", "K = 3", "f.rollback();")
    kernel.run(f"wb.save(f, {str(tmp_path / 'f.py')!r})")
    assert "K = 2" in (tmp_path / "f.py").read_text()


def test_the_stored_module_of_format_1_loads_and_may_be_replaced(bench, tmp_path):
    for each in (Path(__file__).parent / "stored").glob("saved_1.*"):
        (tmp_path / each.name.removesuffix(".txt")).write_bytes(each.read_bytes())
    op = wb.load(tmp_path / "saved_1.py").shifted
    assert op(np.zeros(1)) == 5 and len(op._lineage.examples) == 1
    wb.save(shifted(6), tmp_path / "saved_1.py")


def test_a_module_that_computes_something_else_is_refused(bench, tmp_path, monkeypatch):
    @wb.op
    def wave(x):
        return np.sinc(x) + np.random.rand()

    wave.example(np.linspace(0, 1, 4))
    wb.save(wave, tmp_path / "wave.py")
    before, state = (tmp_path / "wave.py").read_bytes(), np.random.get_state()[1].tolist()
    monkeypatch.setattr(np, "sinc", np.cos)
    with pytest.raises(wb.UnsupportedError, match="another result 'out' for example 1"):
        wb.save(wave, tmp_path / "wave.py")
    assert (tmp_path / "wave.py").read_bytes() == before
    assert np.random.get_state()[1].tolist() == state


def test_an_op_and_its_callers_in_separate_files_load_together(kernel, folder):
    kernel.quiet(
        "@wb.op\ndef inner(x): return 2 * x",
        "@wb.op\ndef outer(x): return inner(x) + 1",
        "@wb.op\ndef also(x): return inner(x) + 2",
        f"wb.save(outer, '{folder}/outer.py'); wb.save(also, '{folder}/also.py');",
    )
    with wb.Workbench() as bench:
        assert bench.load(folder).ops["outer"](1) == 3
    kernel.quiet("@wb.op\ndef inner(x): return 5 * x", f"wb.save(inner, '{folder}/inner.py');")
    with wb.Workbench() as bench:
        assert [op(1) for _, op in sorted(bench.load(folder).ops.items())] == [7, 5, 6]
    (folder / "inner.py").unlink()
    kernel.quiet(f"wb.save(also, '{folder}/also.py');")
    with wb.Workbench() as bench, pytest.raises(wb.LoadError, match="defined in both"):
        bench.load(folder)


def test_a_timed_cell_and_a_table_that_a_decorator_fills_are_saved(kernel, folder):
    kernel.run("%%time\nSHIFT = 1\ndef shifted(x):\n    return x + SHIFT")
    kernel.quiet(
        """
        TABLE = {}
        def register(function):
            TABLE[function.__name__] = function
            return function
        @register
        def double(x): return 2 * x
        @register
        def triple(x): return 3 * x
        @wb.op
        def apply(x, *, how: str = "triple"): return double(TABLE[how](shifted(x)))
        """,
        f"wb.save(apply, '{folder}/apply.py');",
    )
    with wb.Workbench() as bench:
        op = bench.load(folder).ops["apply"]
        assert (op(1), op(1, how="double")) == (12, 8)
