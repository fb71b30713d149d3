"""After any sequence of edits, each op computes what it would in a fresh process."""

import json
import random
import shutil

import pytest

import workbench as wb

HELPERS = ["_h0", "_h1", "_h2", "_h3"]
USES = [
    ("import {h}", "", "{h}.K"),
    ("import {h}", "", "{h}.g()"),
    ("from {h} import K as K{h}", "", "K{h}"),
    ("from {h} import g as g{h}", "", "g{h}()"),
    ("from {h} import C as C{h}", "", "C{h}().k()"),
    ("", "import {h}", "{h}.g()"),
    ("", "from {h} import K as inner", "inner"),
]

# It knows nothing of the workbench's loader: the files are plain modules, and ops plain functions.
ORACLE = """
    import importlib, json, os, sys
    sys.dont_write_bytecode = True
    results = []
    for folder in sys.argv[1:]:
        if (child := os.fork()) == 0:
            sys.path.insert(0, folder)
            ops = {}
            wb.op = lambda function: ops.setdefault(function.__name__, function)
            for name in sorted(os.listdir(folder)):
                importlib.import_module(name[:-3])
            print(json.dumps({name: op(1) for name, op in ops.items()}), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
"""


def use(rng, helpers):
    """An import for the top of a file, one for inside a function, and an expression."""
    if not helpers:
        return "", "", str(rng.randrange(10))
    helper = rng.choice(helpers)
    return [part.format(h=helper) for part in rng.choice(USES)]


def helper_text(rng, index):
    top, inside, value = use(rng, HELPERS[:index])
    return (
        f"{top}\nK = {rng.randrange(10)}\ndef g():\n    {inside}\n    return 3 * {value} + K\n"
        f"class C:\n    def k(self): return g() + {rng.randrange(10)}\n"
    )


def op_text(rng, name):
    top, inside, value = use(rng, HELPERS)
    return f"{top}\n@wb.op\ndef {name}(x):\n    {inside}\n    return x * {value} + {rng.randrange(3)}\n"


@pytest.mark.parametrize("seed", range(4))
def test_random_edits(bench, save, folder, python, tmp_path, seed):
    rng = random.Random(seed)
    save(**{name: helper_text(rng, index) for index, name in enumerate(HELPERS)})
    bench.load(folder)
    ops, handles, states, results = {}, {}, [], []
    for step in range(40):
        name, file, index = rng.choice("pqrst"), rng.choice("abc"), rng.randrange(len(HELPERS))
        action = rng.choice(["write", "write", "move", "delete", "helper", "helper", "break"])
        if action == "write":
            ops[name] = file, op_text(rng, name)
        elif action == "move" and name in ops:
            ops[name] = file, ops[name][1]
        elif action == "delete":
            ops.pop(name, None)
        else:
            save(**{HELPERS[index]: helper_text(rng, index)})
        for each in "abc":
            text = "".join(text for where, text in ops.values() if where == each)
            save(**{each: text + "1 / 0" * (action == "break" and each == file)})

        if action == "break":
            with pytest.raises(wb.LoadError):
                bench.reload()
        else:
            bench.reload()
            states.append(shutil.copytree(folder, tmp_path / f"state{step}"))
        handles = {**bench.registry, **handles}
        now = {name: int(op(1)) for name, op in handles.items() if name in bench.registry}
        if action == "break":
            assert now == (results[-1] if results else {})
        else:
            results.append(now)
    assert results == [json.loads(line) for line in python(ORACLE, *states).splitlines()]
