"""Every faulty op is caught by the right check, and no correct op raises an alarm."""

import inspect
import json
import os
import random
import re
import site
import types
from pathlib import Path

import pytest

import workbench as wb

PLAIN, REFERENCED, WRONG = (
    wb.Workbench().load(Path(__file__).parent / f"zoo/{kind}_ops.py").ops
    for kind in ("right", "referenced", "wrong")
)
RIGHT = {**PLAIN, **REFERENCED}
SEEDS = range(5 if os.environ.get("WORKBENCH_SWEEP") else 1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_op_passes(name, seed):
    wb.check(RIGHT[name], seed=seed).raise_if_failed()


def test_a_norm_over_one_value_may_cancel_in_half_precision(check_only):
    assert check_only(RIGHT["rms_norm"], "precision", seed=4).status == "passed"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", WRONG)
def test_a_faulty_op_is_caught(check_only, name, seed):
    op = WRONG[name]
    check, words = op.expected
    result = check_only(op, check, seed=seed)
    assert result.status == "failed"
    assert words in result.message


def disguise(name):
    return f"zq{name.encode().hex()}qz"


def renamed(function):
    """Return the function with other names for itself and its variables, in another file."""
    if not inspect.isfunction(function):
        return function

    def recoded(code):
        kinds = "co_varnames", "co_cellvars", "co_freevars"
        names = {kind: tuple(map(disguise, getattr(code, kind))) for kind in kinds}
        constants = tuple(recoded(c) if inspect.iscode(c) else c for c in code.co_consts)
        place = f"{site.getsitepackages()[0]}/vendor/{os.path.basename(code.co_filename)}"
        return code.replace(co_consts=constants, co_filename=place, **names)

    parts = disguise(function.__name__), function.__defaults__, function.__closure__
    made = types.FunctionType(recoded(function.__code__), function.__globals__, *parts)
    made.__kwdefaults__ = {disguise(k): v for k, v in (function.__kwdefaults__ or {}).items()}
    made.__annotations__ = {disguise(k): v for k, v in function.__annotations__.items()}
    return made


def can_be_renamed(op):
    kernel, _, _, backward, reference, options = getattr(op, "parts", [None] * 6)
    codes = (each.__code__ for each in (kernel, backward, reference) if inspect.isfunction(each))
    is_by_name = any(
        c.co_flags & inspect.CO_VARKEYWORDS or "needs_grad" in c.co_varnames for c in codes
    )
    return inspect.isfunction(kernel) and not (options or is_by_name)


NAMES = sorted(name for name, op in (RIGHT | WRONG).items() if can_be_renamed(op))


@pytest.mark.parametrize("name", NAMES if SEEDS[1:] else random.Random(0).sample(NAMES, 12))
def test_a_report_does_not_depend_on_names_or_places(bench, name):
    kernel, args, attrs, backward, reference, _ = (RIGHT | WRONG)[name].parts

    def report(change, spell):
        op = wb.op(change(kernel))
        if backward:
            op.backward(change(backward))
        named = {spell(key): value for key, value in attrs.items()}
        data = wb.check(op, args, named, reference=change(reference), effort=0.3).to_dict()
        return re.sub("zq([0-9a-f]+)qz", lambda m: bytes.fromhex(m[1]).decode(), json.dumps(data))

    assert report(renamed, disguise) == report(lambda function: function, str)
