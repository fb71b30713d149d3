"""What is kept for a revision, and dropping it when the data that it came from changes.

The core asks the probes before each use. A change makes no revision.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

from workbench import _native, errors
from workbench.code import opening, origins, probes, wrappers
from workbench.code.bytecode import usage_of
from workbench.code.digests import digest_beside
from workbench.code.objects import UnknownWrapper, is_plain
from workbench.code.probes import FAILING, item
from workbench.code.snapshot import Snapshot, contents
from workbench.code.walk import Method, Walk
from workbench.code.watch import Watch
from workbench.code.wrappers import Wrapper
from workbench.runtime import looking
from workbench.runtime.attachments import Use
from workbench.runtime.definition import Definition
from workbench.runtime.events import some
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.locks import Lock, WeakSet

if TYPE_CHECKING:
    from workbench.runtime.program import Program

_MAKING = ("__new__", "__init__", "__post_init__", "compile")
_RUNNING = ("execute", "backward", "infer")
_JAX_TRACERS = {"jit", "scan", "cond", "switch", "while_loop", "fori_loop", "checkpoint", "remat"}
Runnable = Callable[[Any], Any]


def _roots(definition: Definition, methods: tuple[str, ...], runnable: Runnable) -> list[Any]:
    code = runnable(definition.code)
    return [Method(code, name) for name in methods] if definition.is_class else [code]


def _first_kernel(definition: Definition) -> list[Any]:
    return _roots(definition, (*_MAKING, "execute"), lambda code: code)


def all_code(definition: Definition, runnable: Runnable) -> list[Any]:
    """Return the roots of a walk through every kernel and rule."""
    others = [each.value.code for each in definition.attached.values()]
    others += definition.parts.values()
    return [*_roots(definition, (*_MAKING, *_RUNNING), runnable), *map(runnable, others)]


class WithFiles(Walk):
    """It also watches the files that the outermost functions read when they run."""

    def __init__(self, *roots: Any, **options: Any) -> None:
        self.files: list[opening.FilesRead] = []
        self._is_inside = False
        super().__init__(*roots, **options)

    def _function(self, function: Any, owner: Any, label: str) -> None:
        was_inside, self._is_inside = self._is_inside, self._is_inside or _is_users(function)
        super()._function(function, owner, label)
        if self._is_inside and not was_inside:
            self.files.append(files := opening.read_by(function.__code__))
            probe = probes.result(opening.FilesRead.changes, files, "a file that it reads")
            self.note(probe, str(probe.expected), ask=self.wants(files))
        self._is_inside = was_inside

    def wants(self, files: opening.FilesRead) -> bool:
        return True


class _ThroughOps(Walk):
    """It goes on into the first kernels of the ops that the code calls."""

    def meet_op(self, handle: Any) -> None:
        if isinstance(handle, _native.Callable) and (program := vars(handle)["_lineage"].current):
            for root in _first_kernel(program.definition):
                self.root(root)


class _NamedVariables(_ThroughOps):
    def environment(self, mentions: Collection[str]) -> dict[str, str]:
        """Only those that it names, since libraries set others when they are imported."""
        return {k: v for k, v in super().environment(mentions).items() if k in mentions}


class _AndTheirEdits(_ThroughOps, WithFiles):
    def meet_op(self, handle: Any) -> None:
        if isinstance(handle, _native.Callable):
            lineage = vars(handle)["_lineage"]
            probe = item(vars(lineage), "current", lineage.current, lineage.name)
            self.note(probe, lineage.fingerprint.digest if lineage.current else "")
        super().meet_op(handle)


class _Wrappers(Walk):
    """It finds the wrappers that code reaches, and probes only the way to them."""

    def __init__(self, roots: list[Any], **options: Any) -> None:
        self.found: list[Wrapper] = []
        super().__init__(roots, **options)
        self.probes = [probe for probe in self.probes if self.found and callable(probe.expected)]

    def meet_wrapper(self, wrapper: Wrapper) -> None:
        if wrappers.is_numba(wrapper):  # It keeps its own code for these, which we cannot reach.
            inner = [wrappers.stencil_function(each) or each for each in _named(wrapper.function)]
            self.found += [UnknownWrapper(each, each) for each in inner if _is_users(each)]
        self.found += [wrapper] if wrapper.keeps else []

    def _function(self, function: Any, owner: Any, label: str) -> None:
        is_new = (id(function), id(owner)) not in self._seen
        super()._function(function, owner, label)
        traces = _is_users(function) and usage_of(function.__code__).mentions & _JAX_TRACERS
        if is_new and traces and "jax" in sys.modules:
            self.found += map(wrappers.TracedByJax, filter(_is_users, _named(function)))

    def array(self, value: Any, label: str) -> None:
        pass

    def _token(self, value: Any) -> str:
        return ""


def _named(function: Any) -> list[Any]:
    """What its globals and closure stand for."""
    names = usage_of(function.__code__).reads
    return [*map(function.__globals__.get, names), *map(contents, function.__closure__ or ())]


def _is_users(value: Any) -> bool:
    return type(value) is FunctionType and origins.is_users(value.__globals__)


class Memo:
    """A wrapper, and what its function read when it last started afresh. Ops share it."""

    def __init__(self, wrapper: Wrapper) -> None:
        self.wrapper = wrapper
        self.watch = Watch(functools.partial(_AndTheirEdits, [wrapper.function]))
        self._started = self._fresh = self._warned = False
        self._changed: list[str] = []

    @classmethod
    def of(cls, wrapper: Wrapper) -> "Memo":
        key = id(wrapper.value)
        return _MEMOS.get(key) or _MEMOS.setdefault(key, cls(wrapper))

    def refresh(self) -> str:
        """Return a warning, if it has to be restarted and cannot be."""
        if changed := self.watch.take_changed():
            self._fresh, self._changed = False, changed
        if not self._fresh:
            function = self.wrapper.function
            self.wrapper.restart(
                lambda: Snapshot(reread=True).add("", function), first=not self._started
            )
            self._started = self._fresh = True
        if not isinstance(self.wrapper, UnknownWrapper) or self._warned or not self._changed:
            return ""
        self._warned = not looking.active()
        if looking.active():  # The user's own call has yet to be told.
            self.watch.probes.append(FAILING)
        return (
            f"{some(self._changed)} has changed, but {self.name} is inside a wrapper that may "
            "keep its old results, and that the workbench cannot clear. Define it again."
        )

    @property
    def name(self) -> str:
        return str(getattr(self.wrapper.function, "__name__", "a helper"))


_MEMOS: weakref.WeakValueDictionary[int, Memo] = weakref.WeakValueDictionary()


class StandIn:
    """What the first kernel reads and an added kernel does not, as it was when that was added."""

    def __init__(self, fingerprint: Fingerprint, name: str) -> None:
        self._name, self.digests = name, self.digests_of(fingerprint, name)
        self.definition = fingerprint.definition
        self.watch = Watch(self._walk)

    @staticmethod
    def digests_of(fingerprint: Fingerprint, name: str) -> tuple[str, str]:
        kernel = fingerprint.definition.kernels[name]
        return fingerprint.first.digest, fingerprint.kernels[kernel.label].digest

    def _walk(self, **options: Any) -> Walk:
        kernel = self.definition.kernels[self._name]
        shared = _ThroughOps([kernel.written]).places
        return _NamedVariables(_first_kernel(self.definition), shared=shared, **options)


def stand_ins(fingerprint: Fingerprint, before: dict[str, StandIn]) -> dict[str, StandIn]:
    """One for each added kernel. It carries on while neither of its two kernels is edited."""
    definition, found = fingerprint.definition, dict[str, StandIn]()
    builtin = [kernel.name for kernel in definition.builtin]
    if definition.hosting and definition.hosting.target.schema.extras:
        return {}  # A module's kernels are handed its state on each call.
    for name in (name for name in definition.added if builtin and name not in builtin):
        old = before.get(name)
        same = old is not None and old.digests == StandIn.digests_of(fingerprint, name)
        found[name] = old if old and same else StandIn(fingerprint, name)
        found[name].definition = definition
    return found


class _Making(_AndTheirEdits):
    def wants(self, files: opening.FilesRead) -> bool:
        """Most read none, and their calls should not pay. Each new instance is looked at."""
        return bool(files)


def _making(definition: Definition, runnable: Runnable, **options: Any) -> _Making:
    return _Making(_roots(definition, _MAKING, runnable) if definition.is_class else [], **options)


def _wrappers(definition: Definition, runnable: Runnable, **options: Any) -> _Wrappers:
    return _Wrappers(all_code(definition, runnable), **options)


def too_large(fingerprint: Fingerprint, stood_in: dict[str, StandIn]) -> dict[str, str]:
    """By name, the data whose changes in place would go unnoticed, and what is made from it."""
    definition, found = fingerprint.definition, dict[str, str]()
    for name, stand_in in stood_in.items():
        title = definition.kernels[name].title
        found |= dict.fromkeys(stand_in.watch.unwatched, f"its {title}")
    if fingerprint.snapshot.packages() & {"functools", "numba", "jaxlib", "triton"}:
        for wrapper in _wrappers(definition, lambda code: code).found:
            memo = Memo.of(wrapper)
            found |= dict.fromkeys(memo.watch.unwatched, f"what {memo.name} keeps")
    if definition.is_class:
        watch = Watch(functools.partial(_making, definition, lambda code: code))
        found |= dict.fromkeys(watch.unwatched, "its instances")
    return found


# It is held while Numba compiles, which takes a lock for the whole process anyway.
_reviewing = Lock()


class Kept:
    def __init__(self, program: "Program") -> None:
        self._program = weakref.proxy(program)
        self.stand_ins: dict[str, StandIn] = {}
        self._watches: list[Watch] = []
        self._own: tuple[Watch, Watch, Watch] | None = None
        #: Those that it has ever used, so that the next revision finds them fresh.
        self._memos: set[Memo] = set()
        self._adopted = True
        #: The instances with arguments that could change.
        self._given: WeakSet[Any] = WeakSet()

    def start_over(self) -> None:
        """The program has other objects, or another kernel, so the next use has to look."""
        self._adopted = True
        self._program.probes[:] = [FAILING]
        self._program.native.watch(True)

    def note_instance(self, instance: Any) -> str | None:
        """Watch a new instance's arguments too. Return a digest of it, if it may be needed."""
        if self._own is None:
            return None
        making, walk = self._own[0], self._own[0].last
        assert isinstance(walk, _Making)
        is_fixed = (
            isinstance(a, Hashable) and not is_plain(a) for a in instance.arguments.values()
        )
        if any(walk.files) or not all(is_fixed):
            program = self._program
            walk = _making(program.definition, program.runnable, arguments=[instance.arguments])
            if not looking.active():
                self._given.add(instance)
                making.extend(walk)
                self._program.probes[:] = [each.probes for each in self._watches]
                self._program.native.watch(True)
        elif not making.probes:
            return None
        return digest_beside(instance.state, walk.mutable_objects()) or None

    def reread(self) -> None:
        for watch in self._watches:
            watch.reread()

    def review(self) -> None:
        with _reviewing:
            warnings = self._review()
        for message in filter(None, warnings):
            errors.warn(f"[{self._program.name}] {message}")

    def _review(self) -> list[str]:
        program, adopted = self._program, self._adopted
        program.probes[:] = [FAILING]  # In case a helper can no longer be compiled.
        if self._own is None:
            self._own = Watch(self._making), Watch(self._inferring), Watch(self._wrappers)
            adopted = False
        making, inferring, finding = self._own
        if making.take_changed(anyway=adopted):
            program.native.outdate_instances()
        if inferring.take_changed(anyway=adopted):
            program.native.outdate_shapes()
        finding.take_changed(anyway=adopted)
        assert isinstance(finding.last, _Wrappers)
        memos = [Memo.of(wrapper) for wrapper in finding.last.found]
        self._memos.update(memos)
        for memo in memos if adopted else ():
            memo.watch.probes.append(FAILING)
        warnings = [memo.refresh() for memo in memos]
        self._watches = [*self._own, *(memo.watch for memo in memos)]
        self.review_choice()
        if stand_in := None if program.frozen else self.stand_ins.get(program.chosen):
            self._watches.append(stand_in.watch)
        self._adopted = False
        program.probes[:] = [watch.probes for watch in self._watches if watch.probes]
        program.native.watch(bool(program.probes))
        return warnings

    def review_choice(self) -> None:
        """Move calls to the first kernel, if data has changed that only that one reads."""
        program = self._program
        if program.frozen or program.chosen not in self.stand_ins:
            return
        stand_ins = self.stand_ins.items()
        stale = [name for name, each in stand_ins if each.watch.take_changed(anyway=self._adopted)]
        if not stale:
            return
        definition = program.definition
        attached = dict(definition.attached)
        for label in (definition.kernels[name].label for name in stale):
            attached[label] = replace(attached[label], order=0)
        if program.chosen in stale:
            attached.pop(Use.label, None)
        definition = replace(definition, attached=attached)
        program.adopt(replace(program.fingerprint, definition=definition), frozen=False)
        program.on_switch()

    def note_own_changes(self) -> None:
        assigned = self._program.fingerprint.snapshot.assigned_names()
        for watch in self._watches:
            watch.note_own_changes(assigned)

    def _making(self, **options: Any) -> Walk:
        program = self._program
        arguments = [each.arguments for each in self._given if each.state is not None]
        return _making(program.definition, program.runnable, arguments=arguments, **options)

    def _wrappers(self, **options: Any) -> Walk:
        return _wrappers(self._program.definition, self._program.runnable, **options)

    def _inferring(self, **options: Any) -> Walk:
        definition, runnable = self._program.definition, self._program.runnable
        if definition.hosting:  # Its library works the shapes out afresh.
            return Walk([], **options)
        if rule := definition.rules.get("infer"):
            return Walk([runnable(rule.value.code)], **options)
        if definition.parts:  # A dialect's rule is somewhere among them.
            return Walk(map(runnable, definition.parts.values()), **options)
        return Walk(_roots(definition, ("infer",), runnable) * definition.is_class, **options)
