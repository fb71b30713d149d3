import gc
import importlib
import os
import sys
import weakref

import numpy as np
import pytest

import workbench as wb

X = np.ones(())
OP = "@wb.op\ndef {}(x):\n    return x * {}\n"
PLAIN = "import workbench as wb\n@wb.op\ndef f(x):\n    return x * len('é€')\n"


def test_what_a_folder_runs(bench, save, folder):
    skipped = dict.fromkeys(
        [
            "_private",
            ".hidden",
            "test_a",
            "conftest",
            "setup",
            "data_in_x",
            ".ipynb_checkpoints_in_a",
        ],
        "1 / 0",
    )
    save(a=OP.format("f", 1), p_in___init__=OP.format("g", 1), p_in_unimported="1 / 0", **skipped)
    for litter in (".a.py.swp", "a.py~", "#a.py#", "a.py.orig", "4913"):
        (folder / litter).write_bytes(b"\0junk")
    (folder / ".#a.py").symlink_to("nobody@nowhere.123")
    (folder / "loop").symlink_to("loop")
    assert list(bench.load(folder).ops) == ["f", "g"]
    assert not list(folder.rglob("__pycache__"))


@pytest.mark.parametrize("path", ["p", "p/a.py"])
def test_a_package_or_a_file_in_one(bench, save, path):
    folder = save(
        p_in___init__="K = 2",
        p_in_h="L = 3",
        p_in_a="from . import K\nimport p.h\n" + OP.format("f", "K * p.h.L"),
    )
    assert bench.load(folder / path).f(X) == 6


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.encode("utf-8-sig"),
        ("# coding: cp1252\n" + PLAIN).encode("cp1252"),
        ("\f\n" + PLAIN.replace("    ", "\t").rstrip()).encode(),
    ],
)
def test_files_as_people_save_them(bench, tmp_path, monkeypatch, data):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mes opérations.v2.py").write_bytes(data)
    op = bench.load("~/mes opérations.v2.py").f
    assert op(X) == 2 and "len('é€')" in op.revisions[0].source


def test_links_are_followed_each_time(bench, save, folder, tmp_path):
    save(
        v1_in_a="from h import K\n" + OP.format("f", "K"),
        v1_in_h="K = 1",
        v2_in_a=OP.format("f", 2),
    )
    link = tmp_path / "current.py"
    link.symlink_to(folder / "v1/a.py")
    source = bench.load(link)
    assert source.f(X) == 1 and bench.load(folder / "v1/a.py") is source
    link.unlink()
    link.symlink_to(folder / "v2/a.py")
    bench.reload()
    assert source.f(X) == 2


def test_the_path_variables(bench, save, folder, monkeypatch):
    save(one_in_a=OP.format("f", 1), b=OP.format("g", 1))
    (folder / "empty").mkdir()
    monkeypatch.setenv("WORKBENCH_OP_PATH", f" {folder / 'one'} ::{folder / 'empty'}")
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{folder / 'b.py'}:{folder / 'one'}")
    source = bench.load()
    assert list(source.ops) == ["f", "g"]
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", "nowhere")
    assert not bench.reload()
    with pytest.raises(wb.LoadError, match="nowhere"):
        bench.load()
    assert not bench.reload()
    monkeypatch.delenv("ASCEND_CUSTOM_OPP_PATH")
    assert list(bench.load().ops) == ["f"]


def test_helpers_shadow_nobody(bench, save, folder):
    save(
        one_in_utils="K = 1",
        one_in_colorsys="import colorsys\nHUE = colorsys.ONE_THIRD",
        one_in_a="import utils, colorsys\n" + OP.format("f", "utils.K * colorsys.HUE"),
        two_in_utils="K = 2",
        two_in_a="import utils\n" + OP.format("g", "utils.K"),
    )
    assert (bench.load(folder / "one").f(3), bench.load(folder / "two").g(1)) == (1, 2)
    assert "utils" not in sys.modules and not hasattr(importlib.import_module("colorsys"), "HUE")


def test_unloading_takes_ops_holders_hooks_and_modules(bench, save):
    source = bench.load(
        save(a=OP.format("f", 1) + OP.format("g", 1) + "wb.on_reset(lambda: 1 / 0)")
    )
    holder, kernel = source.f.holder(), weakref.ref(source.f.__wrapped__)
    name = source.f.__wrapped__.__module__
    bench.op(lambda x: x, name="g")
    source.unload()
    gc.collect()
    assert list(bench.registry) == ["g"] and name not in sys.modules and not source.ops
    with pytest.raises(wb.StaleError, match="unloaded"):
        holder(X)
    bench.reset()
    assert kernel() is None


def test_a_files_hook_is_replaced_with_it_and_runs_once(bench, save, capsys):
    bench.load(save(a="wb.on_reset(when='after')(lambda: print('old'))"))
    save(a="wb.on_reset(when='after')(lambda: print('new'))")
    bench.reload()
    bench.reset()
    bench.reset()
    assert capsys.readouterr().out == "new\n"


def test_loading_again_brings_back_an_unregistered_op(bench, save):
    folder = save(a=OP.format("f", 1))
    source = bench.load(folder)
    bench.registry.unregister("f")
    assert not bench.reload()
    assert bench.load(folder) is source and source.f(X) == 1


def test_a_name_defined_twice_in_a_file_warns(bench, save):
    with pytest.warns(UserWarning, match="defined twice in a.py"):
        op = bench.load(save(a=OP.format("f", 1) + OP.format("f", 2))).f
    assert (op(X), op.revision) == (2, 1)


@pytest.mark.parametrize("together", [True, False])
def test_two_files_cannot_claim_one_name(bench, save, folder, together):
    save(a=OP.format("f", 1), b=OP.format("f", 2))
    with pytest.raises(wb.LoadError, match=r"\[f\] is defined in both .*a\.py and .*b\.py"):
        bench.load(folder) if together else [bench.load(folder / name) for name in ("a.py", "b.py")]


def too_large(path):
    path.touch()
    os.truncate(path, 2**40)


def too_many(path):
    path.mkdir()
    for number in range(10_001):
        (path / f"{number}.py").touch()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("gone.py", lambda path: None, "gone.py: No such file"),
        ("notes.txt", lambda path: path.touch(), "not a Python file"),
        ("loop.py", lambda path: path.symlink_to(path), "symbolic links"),
        ("pipe.py", os.mkfifo, "not a regular file"),
        ("binary.py", lambda path: path.write_bytes(b"x = 1\n\0"), "binary.py:2: .*null"),
        ("latin.py", lambda path: path.write_bytes(b"x = 1\ny = '\xe9'"), "latin.py:2: .*utf-8"),
        (
            "cycle.py",
            lambda path: path.write_text("from cycle import x"),
            "cycle.py:1: ImportError",
        ),
        (
            "resets.py",
            lambda path: path.write_text("import workbench\nworkbench.reset()"),
            "being loaded",
        ),
        (
            "again.py",
            lambda path: path.write_text("import workbench\nworkbench.load(__file__)"),
            "itself",
        ),
        ("large.py", too_large, "limit of 16 MB"),
        ("many", too_many, "limit of 10,000"),
    ],
)
def test_what_cannot_be_loaded_says_why(bench, folder, name, make, message):
    make(folder / name)
    with pytest.raises(wb.LoadError, match=message):
        bench.load(folder / name)
    assert not bench.reload()


def test_an_unreadable_file_says_so(python, save):
    program = """
        import os, sys
        os.chdir(sys.argv[1])
        wb.load("a.py")
        os.chmod("a.py", 0)
        if os.geteuid() == 0:
            os.seteuid(65534)
        try:
            wb.reload()
        except wb.LoadError as error:
            print(error)
    """
    assert "a.py: Permission denied" in python(program, save(a=""))


def test_an_imported_module_that_is_then_loaded_is_one_source(bench, save, folder, monkeypatch):
    save(
        shared_k="K = 2",
        my_ops="from shared_k import K\nCALLS = []\n" + OP.format("f", "(CALLS.append(1) or K)"),
    )
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module("my_ops")
    try:
        assert bench.load(folder / "my_ops.py").f is module.f
        assert (module.f(X), module.f.revision, module.CALLS) == (2, 1, [1])
        save(shared_k="K = 3")
        importlib.reload(module)  # On its own it would run the stale .pyc, with the stale helper.
        assert (module.f(X), module.f.revision, module.K) == (3, 2, 3)
        assert not bench.reload()
    finally:
        del sys.modules["my_ops"], sys.modules["shared_k"]


def test_importlib_reload_is_a_redefinition(bench, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    (folder / "plain_ops.py").write_text(PLAIN)
    module = importlib.import_module("plain_ops")
    try:
        op = module.f
        (folder / "plain_ops.py").write_text(PLAIN.replace("*", "+"))
        assert importlib.reload(module).f is op and (op(X), op.revision) == (3, 2)
        (folder / "plain_ops.py").write_text(PLAIN + "f.infer(lambda x: x)")
        importlib.reload(module)
        (folder / "plain_ops.py").write_text(
            PLAIN.replace("*", "-") + "1 / 0\nf.infer(lambda x: x)"
        )
        with pytest.raises(ZeroDivisionError):
            importlib.reload(module)
        with pytest.warns(UserWarning, match="earlier kernel and rules stay"):
            assert op(X) == 2
    finally:
        del sys.modules["plain_ops"]


def test_a_path_that_is_missing_leaves_sys_path_alone(bench, save, folder):
    sys.path.append(str(folder))
    before = list(sys.path)
    bench.load(save(a="pass") / "a.py")
    save(a=None)
    try:
        for attempt in (lambda: bench.load(folder / "typo.py"), bench.reload):
            with pytest.raises(wb.LoadError):
                attempt()
            assert sys.path == before
    finally:
        sys.path[:] = before[:-1]
