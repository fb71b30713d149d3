"""After a reload, a source gives what a fresh process would."""

import sys

import numpy as np
import pytest

import workbench as wb


@pytest.mark.parametrize(
    ("helper", "use"),
    [
        ("W = np.ones(2)", "_h.W *= 2\nk = _h.W[0]"),
        ("W = np.ones(100_000)", "from _h import W\nW *= 2\nk = W[0]"),
        ("numbers = (n for n in range(2, 9))", "k = next(_h.numbers)"),
        (
            "rng = np.random.default_rng(1)",
            "k = 2 + _h.rng.normal() - np.random.default_rng(1).normal()",
        ),
        ("def count(seen=[]):\n    seen.append(1)\n    return len(seen)", "k = 1 + _h.count()"),
    ],
)
def test_what_a_file_did_to_a_helper_is_undone(bench, save, helper, use):
    for gain in (1, 2, 3):
        source = bench.load(
            save(_h=helper, a=f"import _h\n{use}\nf = wb.op(lambda x: x * k * {gain}, name='f')")
        )
        assert source.f(1.0) == pytest.approx(2 * gain)


def test_so_is_what_its_kernel_wrote_in_a_call(bench, save):
    for gain in (2, 3):
        text = (
            f"from _h import MEMO\nf = wb.op(lambda x: x * MEMO.setdefault('k', {gain}), name='f')"
        )
        assert bench.load(save(_h="MEMO = {}", a=text)).f(1.0) == gain


def test_a_helper_that_nothing_wrote_to_does_not_run_again(bench, save, capsys):
    for gain in (2, 3):
        text = f"from _h import W\nf = wb.op(lambda x: x * W[0] * {gain}, name='f')"
        bench.load(save(_h="W = np.ones(100_000); print('ran')", a=text)).f(1.0)
    assert capsys.readouterr().out == "ran\n"


ON_A_THREAD = "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor() as pool:\n    k = pool.submit({}).result()"


def test_a_helper_imported_on_a_worker_thread_is_followed(bench, save):
    text = "def get():\n    import _h\n    return _h.K\n" + ON_A_THREAD.format("get")
    for k in (2, 3, 4):
        assert (
            bench.load(save(_h=f"K = {k}", a=text + "\nf = wb.op(lambda x: x * k, name='f')")).f(
                1.0
            )
            == k
        )


@pytest.mark.parametrize(
    ("name", "write", "read"),
    [
        (
            "k.json",
            lambda p, k: p.write_text(f'{{"k": {k}}}'),
            "import json\nk = json.loads(path.read_text())['k']",
        ),
        ("k.npy", lambda p, k: np.save(p, k), "k = np.load(path)"),
        (
            "big.npy",
            lambda p, k: np.save(p, np.full(3_000_000, k)),
            "k = np.load(path, mmap_mode='r')[0]",
        ),
        ("k.txt", lambda p, k: p.write_text(str(k)), ON_A_THREAD.format("np.loadtxt, path")),
        (
            "k.py",
            lambda p, k: p.write_text(f"K = {k}"),
            "import runpy\nk = runpy.run_path(str(path))['K']",
        ),
    ],
)
def test_a_file_that_a_source_reads_is_part_of_it(bench, save, tmp_path, name, write, read):
    write(path := tmp_path / name, 2)
    text = f"import pathlib\npath = pathlib.Path({str(path)!r})\n{read}\nf = wb.op(lambda x: x * k, name='f')"
    source = bench.load(save(a=text))
    assert source.f(1.0) == 2 and not wb.reload()
    write(path, 3)
    assert wb.reload().changed == ["f"] and source.f(1.0) == 3


def test_a_missing_file_is_waited_for_and_one_that_it_writes_is_not_followed(
    bench, save, tmp_path, capsys
):
    text = f"""
        import pathlib, tempfile
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "t").write_text("1"); pathlib.Path(folder, "t").read_text()
        print(open({str(tmp_path / "k")!r}).read())
    """
    with pytest.raises(wb.LoadError):
        bench.load(save(a=text))
    (tmp_path / "k").write_text("ran")
    bench.load(save()), wb.reload()
    assert capsys.readouterr().out == "ran\n"


@pytest.mark.parametrize(
    "test",
    [
        "mode is Mode.A",
        "mode == Mode.A",
        "box.mode == Mode.A",
        "box.mode in dict.fromkeys([Mode.A])",
    ],
)
def test_a_member_of_an_enum_held_across_a_reload_takes_the_same_branch(bench, save, test):
    text = "import enum\nMode = enum.Enum('Mode', '{}')\n@wb.op\ndef f(x, *, mode, box): return x * ({} if TEST else 0)"
    op = bench.load(save(a=text.replace("TEST", test).format("A B", 2))).f
    mode = op.__wrapped__.__globals__["Mode"].A
    held = {"mode": mode, "box": type("Box", (), {"mode": mode})}
    for members, gain in [("A B", 3), ("C A", 4)]:
        bench.load(save(a=text.replace("TEST", test).format(members, gain)))
        assert op(1.0, **held) == gain
    bench.load(save(a=text.replace("TEST", test).format("B C", 5)))
    with pytest.raises(wb.CallError, match=r"Mode\.A, which Mode no longer has"):
        op(1.0, **held)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_files_function_runs_in_a_pool_and_follows_reloads(python, save, method):
    text = """
        import dataclasses, _h
        @wb.op
        def f(x): return _h.K * x
        @dataclasses.dataclass
        class Result: value: float
        def work(x): return Result(float(f(x)))
    """
    program = """
        import multiprocessing, pathlib, sys, warnings
        if __name__ == "__main__":
            warnings.simplefilter("ignore")
            op = wb.load(sys.argv[1]).f
            with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
                for k in (3, 4):
                    scope = op.__wrapped__.__globals__
                    result = pool.apply(scope["work"], [1.0])
                    print(result.value, type(result) is scope["Result"])
                    pathlib.Path(sys.argv[1], "_h.py").write_text(f"K = {k}")
                    wb.reload()
    """
    assert python(program, save(a=text, _h="K = 2"), method) == "2.0 True\n3.0 True"


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes the modules of a package that is elsewhere on the path."""
    (tmp_path / "repository/mylib").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "repository")

    def write(**texts):
        for name, text in texts.items():
            (tmp_path / "repository/mylib" / f"{name}.py").write_text(text)
        return str(tmp_path / "repository")

    write(
        __init__="from .maths import scale\nfrom . import other",
        other="state = []",
        constants="K = 2",
    )
    write(maths="from .constants import K\ndef scale(x): return x * K")
    yield write
    for name in [name for name in sys.modules if name.startswith("mylib")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "text",
    [
        "from mylib import scale\nf = wb.op(lambda x: scale(x), name='f')",
        "import mylib.maths\nf = wb.op(lambda x: mylib.maths.scale(x), name='f')",
        "from mylib.maths import scale\nf = wb.op(scale, name='f')",
        "from mylib.constants import K\nf = wb.op(lambda x: x * K, name='f')",
        "@wb.op\ndef f(x):\n    from mylib.maths import scale\n    return scale(x)",
    ],
)
class TestModulesElsewhere:
    def test_a_source_follows_them(self, bench, save, library, text):
        op = bench.load(save(a=text)).f
        assert op(1.0) == 2
        for k in (3, 4):
            library(constants=f"K = {k}")
            wb.reload()
            assert op(1.0) == k and sys.modules["mylib"].scale(1) == k

    def test_a_cell_follows_them(self, kernel, library, text):
        kernel.run(f"import sys; sys.path.append({library()!r})")
        try:
            kernel.quiet(text, "assert f(x) == 2", "from mylib.other import state; state.append(1)")
            library(constants="K = 3")
            assert kernel.run("print(f(x))").endswith("3.0")
            library(constants="K = (")
            assert "constants.py:1: SyntaxError" in kernel.run("assert f(x) == 3")
            kernel.quiet("assert f(x) == 3")
            library(constants="K = 4")
            assert kernel.run("import mylib; print(f(x), mylib.other.state)").endswith("4.0 [1]")
        finally:
            kernel.run(
                "sys.path.pop(); [sys.modules.pop(n) for n in list(sys.modules) if n[:5] == 'mylib']"
            )


def test_a_write_to_a_module_elsewhere_is_undone_and_a_broken_one_changes_nothing(
    bench, save, library
):
    for gain in (1, 2, 3):
        text = f"from mylib.other import state\nstate.append(1)\nf = wb.op(lambda x: {gain} * len(state) * x, name='f')"
        assert (op := bench.load(save(a=text)).f)(1.0) == gain
    before = sys.modules["mylib.other"]
    library(other="state = 1 / 0")
    with pytest.raises(wb.LoadError, match=r"other\.py:1: ZeroDivisionError"):
        wb.reload()
    assert op(1.0) == 3 and sys.modules["mylib"].other is sys.modules["mylib.other"] is before


def test_old_code_that_an_object_holds_is_warned_of(bench, library):
    import mylib

    table = {"scale": mylib.scale}
    op = bench.op(lambda x: table["scale"](x), name="f")
    assert op(1.0) == 2
    library(constants="K = 3")
    with pytest.warns(UserWarning, match=r"still runs the old mylib\.maths"):
        wb.reload()


def test_a_folder_with_no_init_file_is_followed(bench, library, tmp_path):
    (tmp_path / "repository/mylib/__init__.py").unlink()
    import mylib.maths

    op = bench.op(lambda x: mylib.maths.scale(x), name="f")
    assert op(1.0) == 2
    library(constants="K = 3")
    wb.reload()
    assert op(1.0) == 3
