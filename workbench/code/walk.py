"""Going through the data that some code reads, and making a probe for each piece of it."""

import functools
import hashlib
import inspect
import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from workbench.code import digests, origins, probes, samples, wrappers
from workbench.code.bytecode import Read, usage_of
from workbench.code.digests import Digest, Opaque
from workbench.code.objects import attributes, callables, is_plain, unknown_wrapper
from workbench.code.probes import MISSING, Kind, Probe
from workbench.code.snapshot import contents, imported_by

# Each call pays for the probes: about 10 ns for one, and 40 us for the most bytes.
_MOST_BYTES, _LEAST_SAMPLED = 2**20, 2**14
_MOST_PROBES = 1000
_MOST_ITEMS = 10_000
_FEW_ITEMS = 32
_DEEPEST = 40
_SCALARS = {type(None), bool, int, float, complex, str, bytes, type(MISSING)}
_METADATA = {"shape", "ndim", "dtype", "device", "itemsize", "nbytes"}
_WRITERS = {"append", "extend", "add", "clear", "insert", "update", "discard", "remove"}
#: Ends the label of what is inside a variable, as against the variable itself.
INSIDE = "[...]"
#: The fact about a name that is not bound.
ABSENT = "absent"


class Method(NamedTuple):
    """A root: a method of a class, as it would run on any instance."""

    cls: type
    name: str


class Walk:
    """Subclasses say what to do about ops, and about the helpers that keep results."""

    def __init__(
        self,
        roots: Iterable[Any],
        *,
        ignored: Collection[str] = (),
        shared: Collection[tuple[int, Any]] = (),
        known: dict[int, Digest] | None = None,
        arguments: Collection[Mapping[str, Any]] = (),
    ) -> None:
        """`ignored` has labels, and `shared` has the `places` of another walk.

        Each of `arguments` is what some `__init__` was given.
        """
        self._arguments = arguments
        self.probes: list[Probe] = []
        #: By label, texts that are equal for equal data.
        self.facts: dict[str, set[str]] = {}
        #: By label, the data that is too large to probe.
        self.unwatched: dict[str, Any] = {}
        self.places: set[tuple[int, Any]] = set()
        #: Of the objects that are not probed. They keep the ones in `known`, whatever they do.
        self.digests: dict[int, Digest] = {}
        self._ignored, self._shared, self._known = ignored, shared, known or {}
        self._seen: dict[tuple[int, int], Any] = {}
        self._depth = self._bytes = 0
        #: What `self.name = value` stored, and the uses of such attributes.
        self._stored: list[tuple[str, Any, str]] = []
        self._own_reads: list[Read] = []
        for root in roots:
            self.root(root)
        while self._own_reads:
            name, *rest = self._own_reads.pop().steps
            for _, value, label in [each for each in self._stored if each[0] == name]:
                self._along(value, tuple(rest), label)

    def root(self, root: Any) -> None:
        if type(root) is not Method:
            return self.whole(root, "")
        codes = set()  # A frozen class comes before its original.
        for base in root.cls.__mro__:
            member = vars(base).get(root.name)
            code = getattr(getattr(member, "__func__", member), "__code__", None)
            if member is not None and code not in codes:
                codes.add(code)
                self._member(member, root.cls, root.name)

    def mutable_objects(self) -> list[Any]:
        places = [each for p in self.probes for each in (p.place, p.expected)]
        every = [*self._seen.values(), *places, *(value for _, value, _ in self._stored)]
        kinds = np.ndarray, list, dict, set
        return [v for v in every if isinstance(v, kinds) or digests.is_tensor(v) or is_plain(v)]

    def meet_op(self, handle: Any) -> None:
        """The code uses an op, a holder or the like."""

    def meet_wrapper(self, wrapper: wrappers.Wrapper) -> None:
        """It comes after the wrappers inside it."""

    def is_passed_on(self, value: Any) -> bool:
        """Whether what is kept holds this very object, and so sees it change."""
        return False

    def note(self, probe: Probe, text: str, *, ask: bool = True) -> bool:
        """False if it is to be left alone."""
        place, label = (id(probe.place), probe.key), probe.label
        if label in self._ignored:
            return False
        if place not in self.places and place not in self._shared:
            self.facts.setdefault(label, set()).add(
                text if text == ABSENT else f"{_spell(probe.key)} {text}"
            )
            self.probes += [probe] if ask else []
        self.places.add(place)
        return True

    def _token(self, value: Any) -> str:
        """A text for what no probe looks into."""
        kind = type(value)
        if kind in _SCALARS:
            return ABSENT if value is MISSING else hex(value) if kind is int else repr(value)
        if self.is_passed_on(value):
            return f"at {id(value)}"
        if isinstance(value, tuple):
            return f"({' '.join(map(self._token, value))})"
        if wrapper := wrappers.recognise(value):
            return f"{kind.__name__} {self._token(wrapper.function)}"
        if kind is FunctionType:
            return usage_of(value.__code__).digest
        if kind is MethodType:
            return self._token(value.__func__)
        if kind is functools.partial:
            return self._token((value.func, value.args, *value.keywords.items()))
        if isinstance(value, type | ModuleType):
            return value.__name__
        if isinstance(value, np.ndarray) or digests.is_tensor(value) or _is_mutable_data(value):
            return kind.__name__
        return kind.__name__ if is_plain(value) else self._digest(value)

    def _digest(self, value: Any) -> str:
        key = id(value)
        if key not in self.digests:
            self.digests[key] = self._known.get(key) or digests.digest(value, reuse=True)
        return self.digests[key].text

    def _take(self, probe: Probe, steps: tuple[Any, ...], stored_as: str = "") -> None:
        """Probe a variable, attribute or item, and go on along the steps from its value."""
        value = probe.expected
        if value is os.environ or (
            isinstance(value, ModuleType) and not origins.is_users(vars(value))
        ):
            return
        holds = stored_as and not steps and isinstance(value, np.ndarray | list | dict | set)
        if self.note(probe, f"at {id(value)}" if holds else self._token(value)):
            self._along(value, steps, probe.label, stored_as)

    def _along(self, value: Any, steps: tuple[Any, ...], label: str, stored_as: str = "") -> None:
        if type(value) in _SCALARS:
            return None
        if not steps and stored_as:
            return self._stored.append((stored_as, value, label))
        if not steps:
            return self.whole(value, label)
        step, rest = steps[0], steps[1:]
        if isinstance(step, tuple):
            if type(value) is not dict or type(step[0]) not in _SCALARS:
                return self.whole(value, label)
            inner = probes.item(
                value, step[0], value.get(step[0], MISSING), f"{label}[{step[0]!r}]"
            )
            return self._take(inner, rest, stored_as)
        inside = f"{label}.{step}"
        if isinstance(value, np.ndarray) or digests.is_tensor(value):
            if step not in _METADATA and (step, isinstance(value, np.ndarray)) != ("size", True):
                return self.whole(value, label)
            found = getattr(value, step)
            self.note(Probe(Kind.EQUAL_ATTRIBUTE, value, step, found, inside), str(found))
        elif isinstance(value, list | dict | set):
            if step not in _WRITERS:
                self.whole(value, label)
        elif not isinstance(value, Opaque):
            self._attribute(value, step, rest, label, stored_as)
        return None

    def _attribute(
        self, owner: Any, name: str, rest: tuple[Any, ...], label: str, stored_as: str
    ) -> None:
        inside, is_class = f"{label}.{name}", isinstance(owner, type)
        own = {} if is_class else attributes(owner)
        if name in own or isinstance(owner, ModuleType):
            return self._take(
                probes.item(own, name, own.get(name, MISSING), inside), rest, stored_as
            )
        cls = owner if is_class else type(owner)
        home = next((base for base in cls.__mro__ if name in vars(base)), None)
        if home is None or not origins.is_users_class(home):
            return None if is_class else self.whole(owner, label)
        member = vars(home)[name]
        if isinstance(member, MemberDescriptorType) and not is_class:
            slot = probes.attribute(owner, name, getattr(owner, name, MISSING), inside)
            return self._take(slot, rest, stored_as)
        if hasattr(type(member), "__get__"):
            return self._member(member, owner, label)
        if not is_class and hasattr(owner, "__dict__"):  # Assigning to it would hide the class's.
            self.note(probes.item(own, name, MISSING, inside), "")
        return self._take(probes.item(vars(home), name, member, inside), rest, stored_as)

    def _member(self, member: Any, owner: Any, label: str) -> None:
        """Something in a class's body, as it runs for `owner`."""
        if isinstance(member, staticmethod):
            return self.whole(member.__func__, label)
        for attribute in ("fget", "func", "__func__"):
            member = getattr(member, attribute, member)
        if type(member) is FunctionType and not wrappers.recognise(member):
            return self._function(member, owner, label)
        return self.whole(member, label)

    def whole(self, value: Any, label: str) -> None:
        """All of a value that the code calls, or hands to something else."""
        if type(value) in _SCALARS or (id(value), 0) in self._seen or self.is_passed_on(value):
            return
        if self._depth > _DEEPEST or len(self._seen) > _MOST_ITEMS:
            self.unwatched.setdefault(label, value)
            return
        self._seen[id(value), 0] = value
        self._depth += 1
        self._look_into(value, label)
        self._depth -= 1

    def _look_into(self, value: Any, label: str) -> None:
        kind = type(value)
        if wrapper := wrappers.recognise(value) or unknown_wrapper(value):
            self.whole((wrapper.function, *callables(wrapper.options())), label)
            self.meet_wrapper(wrapper)
        elif parts := wrappers.parts_of(value):
            self.whole(tuple(parts.values()), label)
        elif isinstance(value, Opaque):
            self.meet_op(value)
        elif kind is FunctionType:
            self._function(value, MISSING, label)
        elif kind is MethodType:
            self._member(value.__func__, value.__self__, label)
        elif kind is functools.partial:
            self.whole((value.func, *value.args, *value.keywords.values()), label)
        elif isinstance(value, tuple):
            for each in value:
                self.whole(each, label)
        elif isinstance(value, np.ndarray) or digests.is_tensor(value):
            self.array(value, label + INSIDE)
        elif isinstance(value, list | dict | set):
            self._container(value, label)
        elif isinstance(value, type):
            self._class(value, value, label)
        elif is_plain(value) or (kind is ModuleType and origins.is_users(vars(value))):
            own = attributes(value)
            for name, each in list(own.items()):
                if (
                    not name.startswith("__") and "_hooks" not in name
                ):  # Those of PyTorch's modules.
                    self._take_or_skip(
                        probes.item(own, name, each, f"{label}.{name}"), value, label
                    )
            self._class(kind, value, label)
        elif callable(value):
            self.whole(inspect.getattr_static(value, "__wrapped__", None), label)
        elif _is_mutable_data(value):
            self._installed_data(value, label + INSIDE)

    def _installed_data(self, value: Any, label: str) -> None:
        is_small = value.__sizeof__() <= _MOST_BYTES // 16
        probe = probes.result(_pickled, value, label)
        self.note(probe, probe.expected, ask=is_small)
        if not is_small:
            self._on_occasions(label)

    def _on_occasions(self, label: str) -> None:
        """Have the data read again in each cell, and after each step of an optimizer."""
        if label not in self._ignored:
            self.probes.append(
                probes.attribute(samples.Occasions, "count", samples.Occasions.count)
            )

    def environment(self, mentions: Collection[str]) -> dict[str, str]:
        """Return the variables that count for a function which has those strings in it."""
        return dict(os.environ)

    def _take_or_skip(self, probe: Probe, owner: Any, label: str) -> None:
        if len(self.probes) < _MOST_PROBES:
            self._take(probe, ())
        else:
            self.unwatched.setdefault(label, owner)

    def _class(self, cls: type, owner: Any, label: str) -> None:
        for base in filter(origins.is_users_class, cls.__mro__):
            for name, member in vars(base).copy().items():
                if isinstance(member, FunctionType | staticmethod | classmethod | property):
                    if owner is cls or name not in ("__init__", "__post_init__"):
                        self._member(member, owner, label)
                elif not name.startswith("_") and name not in attributes(owner).keys() - vars(cls):
                    self._attribute(owner, name, (), label, "")

    def _container(self, value: Any, label: str) -> None:
        inside, is_dict = label + INSIDE, isinstance(value, dict)
        if inside in self._ignored:
            return
        items = [] if len(value) > _MOST_ITEMS else list(value.values() if is_dict else value)
        flat = len(items) > _FEW_ITEMS and all(type(each) in _SCALARS for each in items)
        if len(value) > _MOST_ITEMS:
            self.note(Probe(Kind.LENGTH, value, None, len(value), inside), self._digest(value))
            self.unwatched[label] = value
        elif flat or isinstance(value, set):
            copy = dict(value) if is_dict else set(value) if isinstance(value, set) else list(value)
            text = digests.digest(sorted(map(repr, copy)) if type(copy) is set else copy).text
            self.note(Probe(Kind.EQUAL, value, None, copy, inside), text)
        else:
            keys = list(value) if is_dict else range(len(items))
            self.note(Probe(Kind.LENGTH, value, None, len(items), inside), self._token(tuple(keys)))
            for key, each in zip(keys, items, strict=False):
                named = f"{label}[{key!r}]" if type(key) is str else inside
                self._take_or_skip(probes.item(value, key, each, named), value, label)

    def array(self, value: Any, label: str) -> None:
        if (id(value), None) in self._shared or label in self._ignored:
            return
        is_tensor = not isinstance(value, np.ndarray)
        memory = digests.tensor_bytes(value) if is_tensor else value
        layout = f"{value.dtype} {tuple(value.shape)} "
        if is_tensor:
            self.note(probes.result(samples.placement, value, label), str(value.device))
        if memory is not None and (
            self._bytes + memory.nbytes <= _MOST_BYTES
            or memory.nbytes < _LEAST_SAMPLED
            or memory.dtype.hasobject
        ):
            self._bytes += memory.nbytes
            data = np.ndarray.tobytes(memory)
            text = layout + hashlib.sha256(data).hexdigest()
            self.note(Probe(Kind.BYTES, memory, None, data, label), text)
        else:
            self._large_array(value, memory, label, layout)
        self.places.add((id(value), None))

    def _large_array(self, value: Any, memory: Any, label: str, layout: str) -> None:
        """Each call compares a sample of it. Whenever that or anything else fails, all is read."""
        if memory is not value:
            samples.count_optimizer_steps()
            self.note(probes.result(digests.tensor_version, value, label), layout)
        words = np.empty(0) if memory is None else samples.sample(samples.span(memory))
        probe = Probe(Kind.BYTES, words, None, words.tobytes(), label)
        self.note(probe, f"{layout}{samples.checksum(value)}")
        self._on_occasions(label)

    def _function(self, function: Any, owner: Any, label: str) -> None:
        """`owner` is its first argument, if that is known. A class stands for any instance."""
        if (id(function), id(owner)) in self._seen:
            return
        self._seen[id(function), id(owner)] = function, owner
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not origins.is_users(scope):
            for inner in callables([contents(cell) for cell in cells.values()]):
                self._member(inner, owner, label) if owner is not MISSING else self.whole(inner, "")
            return
        usage, names = usage_of(code), code.co_varnames[: code.co_argcount]
        if usage.mentions & {"environ", "getenv"}:
            table = vars(os.environ)[
                "_data"
            ]  # Going through the mapping would be 100 times slower.
            probe = Probe(Kind.EQUAL, table, id(code), dict(table), "os.environ")
            self.note(probe, repr(sorted(self.environment(usage.mentions).items())))
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        for variable, (place, name) in imported_by(function).items():
            for read in (each for each in usage.paths if each.name == variable):
                self._along(place, (name, *read.steps) if name else read.steps, place.__name__)
        for read in usage.paths:
            name, steps = read.name, read.steps
            if read.is_global:
                value = dict.get(scope, name, MISSING)
                if value is not MISSING or name not in function.__builtins__:
                    self._take(probes.item(scope, name, value, name), steps, read.stored_as)
            elif name in cells and name != "__class__":
                probe = probes.attribute(cells[name], "cell_contents", contents(cells[name]), name)
                self._take(probe, steps, read.stored_as)
            elif owner is not MISSING and names[:1] == (name,):
                if steps and isinstance(owner, type):
                    self._own_reads.append(read)
                if steps or not isinstance(owner, type):
                    self._along(owner, steps, label or name, read.stored_as)
            elif code.co_name == "__init__" and any(name in each for each in self._arguments):
                for given in (each for each in self._arguments if name in each):
                    self._along(given[name], steps, name, read.stored_as)
            elif name in defaults:
                self._along(defaults[name], steps, name, read.stored_as)


def _is_mutable_data(value: Any) -> bool:
    """By Python's convention, such data has no hash, unlike a logger or a generator of numbers."""
    is_fixed = type(value).__module__.startswith("jax")
    return not (isinstance(value, Hashable) or is_fixed or value is os.environ)


def _pickled(value: Any) -> str:
    return digests.digest(value).text


def _spell(key: Any) -> str:
    return getattr(key, "__name__", None) or repr(key)
