"""The values that code compares its arguments with, as in `mode == "mean"` or `p == 2`."""

import contextlib
import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from workbench.checks.case import Case
from workbench.checks.refusals import is_library
from workbench.checks.subject import Subject
from workbench.code.bytecode import nested_code

_TESTS = ("COMPARE_OP", "CONTAINS_OP", "IS_OP")
_PLAIN = (str, int, float)
#: Where libraries read the choices that their functions take.
_CHOOSING = ("torch.nn.functional", "torch.nn._reduction", "numpy.lib._arraypad_impl")


@dataclass
class Constants:
    #: By attribute, what it is compared with or looked up among.
    choices: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    #: The numbers that anything else is compared with.
    numbers: list[float] = field(default_factory=list)
    #: The names, attributes and constants in the code.
    mentions: set[Any] = field(default_factory=set)
    #: Whether any of the code is not a library's.
    is_written: bool = False


def of_op(subject: Subject, case: Case) -> Constants:
    return _read(subject, case, lambda: subject.run(case, subject.backends[0]))


def of_reference(subject: Subject, case: Case) -> Constants:
    return _read(subject, case, lambda: subject.call_reference(case))


def _read(subject: Subject, case: Case, call: Callable[[], object]) -> Constants:
    """From all the Python that the call runs, wherever that is installed."""
    values = {a.name: a.default for a in subject.schema.attributes if a.has_default} | case.attrs
    #: By code, its globals and which attribute each of its variables holds.
    ran: dict[CodeType, tuple[Mapping[str, Any], dict[str, str]]] = {}
    skipped = set[CodeType]()

    def note(frame: FrameType, event: str, _: Any) -> None:
        code, scope = frame.f_code, frame.f_globals
        if event != "call" or code in ran or code in skipped:
            return
        if is_library(scope) and scope.get("__name__") not in _CHOOSING:
            return skipped.add(code)
        texts = {value: name for name, value in values.items() if type(value) is str}
        held = {k: texts[v] for k, v in frame.f_locals.items() if type(v) is str and v in texts}
        ran[code] = scope, held

    before = sys.getprofile()
    if before is None or callable(before):  # A profiler in C could not be put back.
        sys.setprofile(note)
    try:
        with contextlib.suppress(Exception):
            if subject.twin:
                subject.twin.forget_compiled()
            call()
    finally:
        if sys.getprofile() is note:
            sys.setprofile(before)

    found = Constants(is_written=any(not is_library(scope) for scope, _ in ran.values()))
    for outer, (scope, held) in ran.items():
        for code in nested_code(outer):
            if not is_library(scope):
                found.mentions |= {*code.co_names, *filter(_is_plain, code.co_consts)}
            for variable, group in _groups(code, scope):
                name = held.get(variable, variable)
                owners = [
                    k for k, v in values.items() if k == name or (type(v) is str and v in group)
                ]
                for owner in owners:
                    found.choices[owner] += group
                if variable and not owners and not is_library(scope):
                    found.numbers += [each for each in group if not isinstance(each, str)]
    found.choices = dict(found.choices)
    return found


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or value is ...


def _groups(code: CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each variable with its constants, and with no name, each collection of constants."""
    by_variable: dict[str, list[Any]] = defaultdict(list)
    variable, steps = "", list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[0]], strict=True):
        value = step.argval
        if step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_ATTR" and value == "inf"):
            value = float("inf") if value == "inf" else scope.get(value)
        elif step.opname not in ("LOAD_CONST", "LOAD_SMALL_INT"):
            if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
                variable = value[-1] if isinstance(value, tuple) else value
            elif step.opname == "LOAD_ATTR" and (variable == "self" or value in ("shape", "ndim")):
                variable = value if variable == "self" else ""
            continue
        many = type(value) in (tuple, list, set, frozenset, dict) and len(value) <= 32
        items = sorted((v for v in (value if many else [value]) if type(v) in _PLAIN), key=repr)
        if following.opname in _TESTS:
            by_variable[variable] += items
        elif many and following.opname != "CALL_KW" and all(type(v) is str for v in items):
            yield "", items
    yield from by_variable.items()
