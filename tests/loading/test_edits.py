"""Every kind of edit reaches a handle taken before it, and nothing else gets a new revision."""

import gc
import os
import sys
import traceback

import numpy as np
import pytest

import workbench as wb

X = np.ones(())
OP = "@wb.op\ndef f(x):\n    return x * {}\n"
CLASS = "@wb.op(name='f')\nclass F({}):\n    def execute(self, x):\n        return x * {}\n"

# In each, f multiplies by the number written as $.
EDITS = {
    "body": {"a": OP.format("$")},
    "default": {"a": "@wb.op\ndef f(x, *, k=$): return x * k"},
    "constant": {"a": "K = $\n" + OP.format("K")},
    "later constant": {"a": OP.format("K") + "K = $"},
    "assigned global": {
        "a": "K = $\n@wb.op\ndef f(x):\n    global K\n    K += 0\n    return x * K"
    },
    "table": {"a": "T = {'k': [np.array([0, $])]}\n" + OP.format("T['k'][0][1]")},
    "mutated table": {"a": "T = {}\n" + OP.format("T['k']") + "T['k'] = $"},
    "closure": {"a": "def make(k):\n    wb.op(lambda x: x * k, name='f')\nmake($)"},
    "lambda": {"a": "g = lambda: $\n" + OP.format("g()")},
    "comprehension": {"a": "K = $\n" + OP.format("sum([K for _ in 'a'])")},
    "globals()": {"a": "K = $\n" + OP.format("globals()['K']")},
    "helper's default": {"a": "def g(k=$): return k\n" + OP.format("g()")},
    "cached helper": {
        "a": "import functools\n@functools.cache\ndef g(): return $\n" + OP.format("g()")
    },
    "partial": {"a": "import functools\ng = functools.partial(max, 0, $)\n" + OP.format("g()")},
    "instance": {
        "a": "class C:\n    @property\n    def k(self): return $\nc = C()\n" + OP.format("c.k")
    },
    "dataclass": {
        "a": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    k: 'int' = $\n"
        + OP.format("C().k")
    },
    "enum": {"a": "import enum\nclass E(enum.Enum):\n    K = $\n" + OP.format("E.K.value")},
    "named tuple": {
        "a": "import typing\nclass N(typing.NamedTuple):\n    k: int = $\n" + OP.format("N().k")
    },
    "decorator": {
        "_d": "import functools\ndef d(g):\n    return functools.wraps(g)(lambda x: g(x) * $)",
        "a": "from _d import d\n@wb.op\n@d\ndef f(x): return x",
    },
    "base class": {
        "_b": "import abc\nclass B(abc.ABC):\n    def k(self): return $",
        "a": "from _b import B\n" + CLASS.format("B", "super().k()"),
    },
    "class attribute": {"a": "class B:\n    k = $\n" + CLASS.format("B", "self.k")},
    "__init__": {
        "a": "class B:\n    def __init__(self): self.k = $\n" + CLASS.format("B", "self.k")
    },
    "import": {"_h": "K = $", "a": "import _h\n" + OP.format("_h.K")},
    "import as": {"_h": "K = $", "a": "import _h as h\n" + OP.format("getattr(h, 'K')")},
    "from import": {"_h": "K = $", "a": "from _h import K\n" + OP.format("K")},
    "star import": {"_h": "K = $", "a": "from _h import *\n" + OP.format("K")},
    "relative": {"_h": "K = $", "a": "from ._h import K\n" + OP.format("K")},
    "from dot": {"_h": "K = $", "a": "from . import _h\n" + OP.format("_h.K")},
    "inside the kernel": {
        "_h": "K = $",
        "a": "@wb.op\ndef f(x):\n    import _h\n    return x * _h.K",
    },
    "inside a helper": {
        "_g": "K = $",
        "_h": "def k():\n    from _g import K\n    return K",
        "a": "from _h import k\n" + OP.format("k()"),
    },
    "import_module": {
        "_h": "K = $",
        "a": "import importlib\nh = importlib.import_module('_h')\n" + OP.format("h.K"),
    },
    "importlib.reload": {
        "_h": "K = $",
        "a": "import importlib as i, _h\ni.reload(_h)\n" + OP.format("_h.K"),
    },
    "pickled": {
        "a": "import pickle\nclass C:\n    k = $\nc = pickle.loads(pickle.dumps(C()))\n"
        + OP.format("c.k")
    },
    "module passed on": {
        "_h": "K = $",
        "a": "def h():\n    import _h\n    return _h\n" + OP.format("h().K"),
    },
    "written into a helper": {
        "_h": "T = []",
        "a": "from _h import T\nT.append(lambda: $)\n" + OP.format("sum(t() for t in T)"),
    },
    "written through a helper": {
        "_g": "class Table:\n    items = {}",
        "_h": "import _g\ndef add(k):\n    assert not _g.Table.items\n    _g.Table.items[0] = k",
        "a": "import _g\n" + OP.format("_g.Table.items[0]"),
        "b": "import _h\n_h.add($)",
    },
    "three deep": {
        "_i": "K = $",
        "_h": "import _i",
        "_g": "import _h\nk = lambda: _h._i.K",
        "a": "import _g\n" + OP.format("_g.k()"),
    },
    "cycle": {
        "_g": "import _h\nK = $",
        "_h": "import _g",
        "a": "import _h\n" + OP.format("_h._g.K"),
    },
    "plain folder": {"lib_in_h": "K = $", "a": "import lib.h\n" + OP.format("lib.h.K")},
    "package": {
        "p_in___init__": "from . import a",
        "p_in_h": "K = $",
        "p_in_a": "from p.h import K\n" + OP.format("K"),
    },
    "parent package": {
        "p_in___init__": "K = $\nfrom .q import a",
        "p_in_q_in___init__": "",
        "p_in_q_in_a": "from .. import K\n" + OP.format("K"),
    },
    "sys.path": {
        "lib_in_far": "K = $",
        "a": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\nfrom far import K\n"
        + OP.format("K"),
    },
    "result of an op": {
        "b": "@wb.op\ndef g(x): return x * $",
        "a": "from b import g\nK = g(1)\n" + OP.format("K"),
    },
}


@pytest.mark.parametrize("files", EDITS.values(), ids=EDITS)
def test_an_edit_of_the_same_length_and_time_reaches_the_op(bench, save, files):
    def write(value, comment=""):
        return save(**{name: comment + text.replace("$", value) for name, text in files.items()})

    path = list(sys.path)
    op = bench.load(write("2")).f
    holder = op.holder()
    assert op(X) == 2
    write("3")
    assert "f" in bench.reload().changed
    assert (op(X), holder(X), op.revision, op.revisions[0](X)) == (3, 3, 2, 2)
    write("3", "# A comment.\n")
    assert not bench.reload()
    assert sys.path == path


def test_only_changed_files_and_their_importers_run(bench, save, capsys):
    files = {"_h": "print('h'); K = 1; L = 1", "c": "print('c')"}
    files["a"] = (
        "print('a'); import _h\n" + OP.format("_h.K") + "wb.op(lambda x: x * _h.L, name='g')"
    )
    bench.load(save(**files))
    capsys.readouterr()
    assert not bench.reload()
    save(_h="print('h'); K = 1; L = 2")
    assert bench.reload().changed == ["g"]
    assert capsys.readouterr().out.split() == ["a", "h"]


def test_an_unchanged_op_keeps_its_state_and_shows_the_new_comment(bench, save):
    text = "@wb.op\nclass C:\n    n = 0\n    def execute(self, x):\n        # {}\n        self.n += 1\n        return x * self.n\n"
    op = bench.load(save(a=text.format("old") + OP.format(1))).C
    op(X)
    save(a="\n\n" + text.format("new") + OP.format(2))
    assert bench.reload().changed == ["f"]
    assert (op(X), op.revision) == (2, 1) and "# new" in op.revisions[0].source


def test_a_comment_does_not_part_an_instance_from_its_classes_and_tables(bench, save):
    text = """
        import enum
        Mode, PLANS = enum.Enum("Mode", "FAST"), {}
        @wb.op
        class C:
            def __init__(self): self.mode = Mode.FAST  # $
            def compile(self, x): PLANS[x] = 2
            def execute(self, x): return x * PLANS[wb.Spec(x.shape, x.dtype)] * (self.mode is Mode.FAST)
    """
    op = bench.load(save(a=text)).C
    assert op(X) == 2
    save(a=text.replace("$", "new"))
    assert not bench.reload() and op(X) == 2 and "# new" in op.revisions[0].source


def test_pickled_state_arrives_as_the_edited_class(bench, save):
    text = """
        import pickle
        class State:
            calls = 0
            def gain(self): return $
        @wb.op
        class C:
            def __init__(self): self.state = State()
            def execute(self, x):
                self.state.calls += 1
                return x * self.state.calls * self.state.gain()
            def serialize(self): return pickle.dumps(self.state)
            def deserialize(self, data): self.state = pickle.loads(data)
    """
    op = bench.load(save(a=text.replace("$", "1"))).C
    op(X)
    save(a=text.replace("$", "10"))
    bench.reload()
    assert op(X) == 20


def test_a_helper_imported_by_its_full_name_is_followed(bench, save, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder.parent)
    op = bench.load(save(_h="K = 2", a="from ops._h import K\n" + OP.format("K"))).f
    save(_h="K = 3")
    assert bench.reload().changed == ["f"] and op(X) == 3


def test_ops_are_added_removed_renamed_and_moved(bench, save):
    source = bench.load(save(a=OP.format(2) + "wb.op(lambda x: x, name='old')"))
    moved, old = source.f, source.old
    save(a="wb.op(lambda x: x, name='new')", b=OP.format(2))
    assert vars(bench.reload()) == {"added": ["new"], "changed": [], "removed": ["old"]}
    assert (moved(X), list(source.ops)) == (2, ["f", "new"])
    with pytest.raises(wb.StaleError, match=r"no longer defined in .*a\.py"):
        old(X)
    save(b=None)
    assert bench.reload().removed == ["f"]


def test_an_op_moves_between_sources_without_vanishing(bench, save, folder):
    save(a="", b=OP.format(2))
    bench.load(folder / "a.py")
    op = bench.load(folder / "b.py").f
    save(a=OP.format(2), b="")
    assert not bench.reload() and op(X) == 2


def test_a_rule_goes_when_its_file_drops_it(bench, save):
    rule = "from a import f\n@f.backward\ndef _(grad, out, x): return grad * 2"
    op = bench.load(save(a=OP.format(2), b=rule)).f
    assert (op.vjp(X)[1](X), op.revision) == (2, 1)
    save(b="")
    assert bench.reload().changed == ["f"]
    with pytest.raises(wb.UnsupportedError):
        op.vjp(X)


def test_a_new_file_takes_over_an_import_as_in_a_fresh_process(bench, save):
    op = bench.load(
        save(a="try:\n    from _h import K\nexcept Exception:\n    K = 0\n" + OP.format("K"))
    ).f
    for text, expected in [("K = 1", 1), ("K = (", 0), ("K = 2", 2), (None, 0)]:
        save(_h=text)
        bench.reload()
        assert op(X) == expected


@pytest.mark.parametrize(
    ("ending", "raised"),
    [
        ("1 / 0", wb.LoadError),
        ("def (", wb.LoadError),
        ("raise SystemExit", wb.LoadError),
        ("raise KeyboardInterrupt", KeyboardInterrupt),
    ],
)
def test_an_error_in_any_file_changes_nothing(bench, save, ending, raised):
    files = {
        "_h": "K = 2",
        "a": "@wb.op\ndef f(x):\n    from _h import K\n    return x * K\n",
        "z": "",
    }
    source = bench.load(save(**files))
    modules = dict(sys.modules)
    save(
        _h="K = 3", b="wb.op(lambda x: x, name='g')", z="from a import f\nf.holder()(1)\n" + ending
    )
    for _ in range(2):
        with pytest.raises(raised) as caught:
            bench.reload()
    if raised is wb.LoadError:
        assert "z.py:4: " in str(caught.value) and caught.value.__cause__
        assert source.error is caught.value
    assert (source.f(X), source.f.revision, list(bench.registry)) == (2, 1, ["f"])
    assert all(module is modules.get(name) for name, module in sys.modules.items() if "@" in name)
    save(z="")
    assert bench.reload().added == ["g"] and source.error is None and source.f(X) == 3


def test_a_load_is_invisible_to_other_threads_until_it_commits(bench, save):
    op = bench.load(save(a=OP.format(2))).f
    probe = """
from concurrent.futures import ThreadPoolExecutor
assert (f(1), ThreadPoolExecutor(1).submit(f, 1).result()) == (3, 2)
held = f.holder()
"""
    save(a=OP.format(3) + probe)
    bench.reload()
    assert op(X) == 3 and "in use by" in repr(op)


def test_a_file_takes_its_name_back_only_when_it_changes(bench, save):
    op = bench.load(save(a=OP.format(2))).f
    bench.op(lambda x: x * 10, name="f")
    save(a=OP.format(2) + "other = 1")
    assert not bench.reload() and op(X) == 10
    save(a=OP.format(3))
    assert bench.reload().changed == ["f"] and op.rollback(1)(X) == 2
    save(a=OP.format(3) + "other = 1")
    assert not bench.reload() and op(X) == 2


@pytest.mark.parametrize("reloads", [False, True])
def test_a_traceback_shows_the_text_that_ran(bench, save, reloads):
    op = bench.load(save(a=OP.format("undefined_name"))).f
    save(a="\n# shifted\n" * 3 + OP.format(2))
    if reloads:
        bench.reload()
    gc.collect()
    with pytest.raises(NameError) as caught:
        op.revisions[0](X)
    last = traceback.extract_tb(caught.tb)[-1]
    assert last.line == "return x * undefined_name" and "a.py" in os.path.basename(last.filename)
