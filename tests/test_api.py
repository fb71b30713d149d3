"""Programs are written against these names and signatures, so lines are only ever added."""

import ast
import graphlib
import importlib
import inspect
import pickle
import re
from pathlib import Path

import workbench as wb
from workbench.frontends import cli

HERE = Path(__file__).parent
DIALECTS = ("oneflow", "paddle", "ge.custom_op", "ge.runtime", "ge.graph")


def spell(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("workbench")]
    names = {
        name for base in ours for name in (*vars(base), *getattr(base, "__dataclass_fields__", ()))
    }
    return sorted(name for name in names if not name.startswith("_"))


def lines_of(prefix, module):
    for name in sorted(module.__all__):
        value, label = getattr(module, name), f"{prefix}.{name}"
        if isinstance(value, type) and issubclass(value, Exception):
            yield f"{label}: {', '.join(base.__name__ for base in value.__bases__)}"
        elif isinstance(value, type):
            yield label + (spell(value) if name in ("Spec", "Workbench") else "")
            for member in members(value):
                found = getattr(value, member, None)
                yield f"{label}.{member}" + (spell(found) if inspect.isfunction(found) else "")
        else:
            yield label + (spell(value) if inspect.isfunction(value) else "")


def public_api():
    yield from lines_of("wb", wb)
    for name in DIALECTS:
        yield from lines_of(name, importlib.import_module(f"workbench.dialects.{name}"))
    yield f"workbench {' '.join(cli._parser()._option_string_actions)}"
    for name, command in cli._parser()._subparsers._group_actions[0].choices.items():
        words = (
            each.option_strings[-1] if each.option_strings else each.metavar
            for each in command._actions
        )
        yield f"workbench {name} {' '.join(words)}"


def test_the_public_api_is_what_was_pinned():
    """A line that is no longer current has to be the start of one that adds only options."""
    current, pinned = set(public_api()), set((HERE / "public_api.txt").read_text().splitlines())
    assert sorted(current - pinned) == []
    for line in pinned - current:
        start = line.removesuffix(")")
        (added,) = [each.removeprefix(start) for each in current if each.startswith(start)]
        assert re.fullmatch(r"(, \*)?(, \w+=[^,]+)+\)|( -[-\w]+)+", added), line


def test_public_names_stay_where_stored_pickles_look_for_them():
    """An op's code may use any of them. The file holds each by its label, and is never made again."""
    stored = pickle.loads((HERE / "public_names.pickle").read_bytes())
    assert len(stored) > 60
    for (module, name), value in stored.items():
        assert getattr(importlib.import_module(module), name) is value


def test_the_reference_and_the_docstrings_cover_it():
    reference = (HERE.parent / "docs/api.md").read_text()
    for name in wb.__all__:
        value = getattr(wb, name)
        assert f"`wb.{name}" in reference and value.__doc__, name
        for member in members(value) if isinstance(value, type) else ():
            assert re.search(rf"`(wb\.)?{member}\b", reference), f"{name}.{member}"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count. Those that are only for annotations do not."""
    root = HERE.parent
    files = {
        ".".join(each.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): each
        for each in (root / "workbench").rglob("*.py")
    }

    def imports(node):
        if isinstance(node, ast.ImportFrom):
            named = (f"{node.module}.{each.name}" for each in node.names)
            yield from (each if each in files else node.module for each in named)
        elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
            yield from (name for each in ast.iter_child_nodes(node) for name in imports(each))

    graph = {
        name: {*imports(ast.parse(file.read_text()))} - {"workbench"}
        for name, file in files.items()
    }
    assert {*graphlib.TopologicalSorter(graph).static_order()} >= files.keys()
