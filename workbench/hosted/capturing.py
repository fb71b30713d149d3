"""`wb.capture`: putting an op in the place of code that somebody else wrote and calls."""

import functools
import gc
import inspect
import operator
import sys
from types import ModuleType
from typing import Any

from workbench import errors
from workbench.code.digests import torch_module
from workbench.code.probes import MISSING
from workbench.errors import DefinitionError, UnsupportedError, suggest
from workbench.hosted import defining
from workbench.hosted.rebinding import Rebinder
from workbench.live.op import Op
from workbench.live.workbench import current
from workbench.runtime.events import some
from workbench.runtime.examples import REFERENCE, KeptExample, Note
from workbench.schema.arrays import describe
from workbench.schema.open import lacks


class Capture:
    def __init__(self, op: Op, owner: Any, name: str, original: Any, *, is_method: bool) -> None:
        self.op, self.owner, self.name, self.is_method = op, owner, name, is_method
        self.original = original
        #: Each owner and name, with what it had of its own and what it has now.
        self._places: list[tuple[Any, str, Any, Any]] = []

    def __str__(self) -> str:
        return f"{_spell(self.owner)}.{self.name}"

    def put(self, owner: Any, name: str, stand_in: Any) -> None:
        before = getattr(owner, "__dict__", {}).get(name, MISSING)
        setattr(owner, name, stand_in)
        self._places.append((owner, name, before, stand_in))

    def release(self) -> None:
        """Put the originals back, except where something else has been put since."""
        for owner, name, before, stand_in in self._places:
            if hasattr(stand_in, "_captured_as") and inspect.isfunction(stand_in):
                _give_back(stand_in)
            if vars(owner).get(name) is stand_in:
                delattr(owner, name) if before is MISSING else setattr(owner, name, before)
        for module, name in _globals_that_are(self.op) if self._places else ():
            if name == self.name and module.__name__ != "__main__":  # It has imported it since.
                setattr(module, name, self.original)
        self._places, self.op._lineage.capture = [], None
        _forget_compiled_callers()

    def take_over(self, earlier: "Capture") -> None:
        """Keep the instances of a class that has been defined again on the op."""
        if not (self.is_method and earlier.is_method):
            return earlier.release()
        self._places += earlier._places
        if "__class__" in getattr(self.original, "__code__", _stand_in.__code__).co_freevars:
            for each in _instances(earlier.owner):  # Or `super()` would refuse them.
                each.__class__ = self.owner if type(each) is earlier.owner else type(each)
        return None

    def require(self, kernel: str, function: Any) -> None:
        """Raise if a kernel asks for something that none of the class's instances has."""
        if not (self.is_method and callable(function)):
            return
        target = self.op._catalog.definition(self.op._lineage).hosting.target
        known = {name: None for each in _instances(self.owner) for name in target.host.extras(each)}
        asked = inspect.signature(function).parameters
        spare = sum(name not in asked for name in target.signature.parameters)
        for name, p in asked.items() if known else ():
            if name in known or name in target.signature.parameters or p.default is not p.empty:
                continue
            spare -= p.kind <= p.POSITIONAL_OR_KEYWORD
            if p.kind is p.KEYWORD_ONLY or spare < 0:
                raise lacks(
                    target.name, f"kernel {kernel}", name, [*target.signature.parameters, *known]
                )


def _instances(owner: type) -> list[Any]:
    """Return the instances of a class and its subclasses.

    `gc.get_objects` is avoided: a reference to a tuple that another thread is building breaks it.
    """
    classes = [owner]
    for each in classes:
        classes += type.__subclasses__(each)
    return [each for each in gc.get_referrers(*classes) if issubclass(type(each), owner)]


def capture(owner: Any, name: str | None = None) -> Op:
    """Make an op of code that somebody else wrote and calls, and put the op in its place.

    The original is the op's first kernel and its reference. `op.release()` puts it back.

    Parameters
    ----------
    owner : subclass of nn.Module, or a module, class or object
        The op of a module class stands in for `forward` in every instance.
    name : str, optional
        That of the owner's function.
    """
    base: Any = torch_module()
    is_method = isinstance(owner, type) and issubclass(owner, base) and name in (None, "forward")
    name = "forward" if is_method else name
    if not isinstance(name, str):
        hint = " For a layer, give its class: type(layer)." if isinstance(owner, base) else ""
        raise DefinitionError(
            f"wb.capture got {describe(owner)}. Give it a subclass of nn.Module, or an owner and "
            f"the name of one of its functions.{hint}"
        )
    bench, original = current(), _function(owner, name)
    if known := _capture_of(original):
        if known.op._bench is not bench:
            raise errors.InUseError(
                f"Another workbench has captured {name}. Release it there first."
            )
        if known.owner is owner or isinstance(owner, ModuleType):
            return known.op
        original = known.original  # A subclass inherits it.
    title = _title(bench, owner, name, is_method)
    library = "torch" if is_method else defining.library_of_code(original, has_arrays=False)
    try:
        if isinstance(owner, type) and not owner.__flags__ & _HEAP_TYPE:
            raise TypeError
        vars(owner)
    except TypeError:
        raise DefinitionError(
            f"wb.capture cannot replace {name}, because {_spell(owner)} is built in. Capture the "
            "Python function or module that calls it."
        ) from None
    op = defining.define(library, original, title, is_method=is_method)
    lineage = op._lineage
    made = Capture(op, owner, name, original, is_method=is_method)
    if lineage.capture:  # Its class or module has been defined again.
        made.take_over(lineage.capture)
    lineage.capture = made
    reference = KeptExample(Note(REFERENCE, original), made, own=False)
    others = (each for each in lineage.given if not isinstance(each.giver, Capture))
    lineage.given = [reference, *others]
    made.put(owner, name, stand_in := _stand_in(op, owner, name, original))
    if isinstance(owner, ModuleType):
        _reach_importers(made)
    if is_method:
        made.put(owner, "__prepare_scriptable__", _refuse_scripting)
        _reach_wrapped(owner, original, stand_in)
    _forget_compiled_callers()
    return op


def _reach_wrapped(owner: type, original: Any, stand_in: Any) -> None:
    def is_old(value: Any) -> bool:
        """True if it is the original, or the stand-in of an earlier capture of that."""
        is_stand_in = inspect.isfunction(value) and "_captured_as" in vars(value)
        return (value.__wrapped__ if is_stand_in else value) is original

    rebinder = Rebinder(is_old, stand_in)
    for instance in _instances(owner):
        rebinder.rebind(instance)


def _forget_compiled_callers() -> None:
    """Make `torch.compile` compile again.

    Dynamo does not guard a class's methods, so it would go on running the one that it saw.
    """
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()


def _refuse_scripting(module: Any) -> None:
    raise UnsupportedError(
        f"TorchScript cannot take {type(module).__name__} while wb.capture has replaced its "
        "forward, since a script would never follow the op. Call op.release() first, or use "
        "torch.compile."
    )


def in_force() -> list[tuple[type, Op]]:
    """Return each captured module class with its op, for a new process to `repeat`."""
    captures = (each.capture for each in list(current()._catalog.lineages.values()))
    return [(each.owner, each.op) for each in captures if each and each.is_method]


def repeat(captures: list[tuple[Any, Op]]) -> None:
    for owner, op in captures:
        owner.forward = _stand_in(op, owner, "forward", op.__wrapped__)


_HEAP_TYPE = 1 << 9


def _spell(owner: Any) -> str:
    return str(getattr(owner, "__name__", type(owner).__name__))


def _function(owner: Any, name: str) -> Any:
    found = getattr(owner, name, None)
    if callable(found) and not isinstance(found, type):
        return found
    if isinstance(found, type):
        raise DefinitionError(f"{name} is a class. For a module class, write wb.capture({name}).")
    members = (
        (key, inspect.getattr_static(owner, key, None)) for key in dir(owner) if key[0] != "_"
    )
    functions = {key: each for key, each in members if inspect.isroutine(each)}
    own = [
        key for key, each in functions.items() if getattr(each, "__module__", "") == _spell(owner)
    ]
    raise DefinitionError(
        f"{_spell(owner)} has no function {name!r}.{suggest(name, functions)} "
        f"There are: {some(own or list(functions), 30) or 'none'}."
    )


def _capture_of(function: Any) -> Capture | None:
    op = function if isinstance(function, Op) else getattr(function, "_captured_as", None)
    return op._lineage.capture if op else None


def _title(bench: Any, owner: Any, name: str, is_method: bool) -> str:
    """Return the op's name, with its module's name in front if another op has the plain one."""
    title = owner.__name__ if is_method else name
    home = owner.__module__ if is_method else _spell(owner)
    lineage = bench._catalog.lineages.get(title)
    if lineage is None or title not in bench.registry:
        return str(title)
    if earlier := lineage.capture:
        is_same = (earlier.owner.__module__ if earlier.is_method else _spell(earlier.owner)) == home
    else:
        is_same = any(isinstance(each.giver, Capture) for each in lineage.given)
    return str(title) if is_same else f"{home.rpartition('.')[2]}_{title}"


class _OnOneObject:
    """The op is bound to one object, so a copy of that object gets its own original instead."""

    __slots__ = ("__wrapped__", "_captured_as")

    def __init__(self, op: Op, original: Any) -> None:
        self._captured_as, self.__wrapped__ = op, original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._captured_as(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.__wrapped__], 0)


def _stand_in(op: Op, owner: Any, name: str, original: Any) -> Any:
    if not isinstance(owner, type):
        return op if isinstance(owner, ModuleType) else _OnOneObject(op, original)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    vars(method)["_captured_as"] = op
    takes_self = not isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
    return method if takes_self else staticmethod(method)


def _give_back(method: Any) -> None:
    """Make a stand-in call the original, for the wrappers that have taken hold of it."""
    (cell,) = method.__closure__
    cell.cell_contents, method._captured_as = method.__wrapped__, None


def _globals_that_are(value: Any) -> list[tuple[ModuleType, str]]:
    modules = (each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType))
    written = (m for m in modules if "__builtins__" in ModuleType.__getattribute__(m, "__dict__"))
    return [(m, k) for m in written for k, v in list(vars(m).items()) if v is value]


def _reach_importers(made: Capture) -> None:
    """Put the op into the modules that imported the function by name.

    A notebook's own name for it is left, since a new kernel may call the original by that.
    """
    missed = []
    for module, name in _globals_that_are(made.original):
        is_main = module.__name__ == "__main__"
        if name == made.name and not is_main:
            made.put(module, name, made.op)
        elif name == made.name or not is_main:
            missed.append(f"{module.__name__}.{name}")
    if missed:
        errors.warn(
            f"[{made.op.name}] {some(missed)} is still the original, since it was imported by "
            "name. Calls through it do not reach the op."
        )
