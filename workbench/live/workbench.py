"""A registry, a bridge and their holders; and which workbench is the current one."""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from workbench import _native
from workbench.code.digests import Opaque
from workbench.errors import DefinitionError, InUseError
from workbench.live import sending, text
from workbench.live.bridge import Bridge
from workbench.live.holder import Holders
from workbench.live.op import Op
from workbench.live.registry import Registry
from workbench.live.source import Source
from workbench.loading.following import Follower
from workbench.loading.loader import Loader
from workbench.loading.source import SourceState
from workbench.runtime import extensions, files, hooks
from workbench.runtime.catalog import Catalog
from workbench.runtime.cells import notebook
from workbench.runtime.claims import Changes
from workbench.runtime.definition import read_definition
from workbench.runtime.hooks import Hook
from workbench.runtime.locks import Lock, uninterrupted

Path = str | os.PathLike[str]
Names = Sequence[str]
When = Literal["before", "after"]


class Workbench(Opaque, text.Suggesting):
    """An isolated set of ops, holders and sources.

    One exists by default. `with wb.Workbench() as bench:` makes a new one current, for `wb.op`
    and the like, and closes it on exit.

    Attributes
    ----------
    registry : mapping from name to Op
    holders : mapping from id to Holder
    bridge : shows the state, sources, hooks and counts
    """

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._loader = Loader(self._catalog, self._loading)
        self._follower = Follower(self._loader)
        self._hooks: list[Hook] = []
        self._reset_lock = Lock()
        self._resetting = False
        self._resets = 0
        self.holders = Holders(self._catalog)
        self.registry = Registry(self)
        self.bridge = Bridge(self)

    @overload
    def op(
        self,
        kernel: Callable[..., Any],
        /,
        *,
        name: str | None = None,
        outputs: Names | None = None,
        mutates: Names = (),
    ) -> Op: ...
    @overload
    def op(
        self, /, *, name: str | None = None, outputs: Names | None = None, mutates: Names = ()
    ) -> Callable[[Callable[..., Any]], Op]: ...
    def op(
        self,
        kernel: Any = None,
        /,
        *,
        name: str | None = None,
        outputs: Names | None = None,
        mutates: Names = (),
    ) -> Any:
        """Define an op from a function or a class, or give an existing op a new revision.

        Parameters
        ----------
        kernel : function or class
            Its keyword-only parameters are attributes, and the others inputs. A class has
            `execute`, and may have `infer`, `backward`, `compile`, `serialize` and `deserialize`.
        name : str, optional
            By default, the kernel's.
        outputs : tuple of str, optional
            Names the outputs, and makes the result a named tuple.
        mutates : tuple of str
            The inputs that the kernel writes to. The others are read-only.

        Returns
        -------
        Op
            The same object each time that a name is defined.
        """

        def define(kernel: Any) -> Op:
            kernel = kernel.__wrapped__ if isinstance(kernel, Op) else kernel
            definition = read_definition(kernel, name, outputs, mutates)
            return self.registry._handle(self._catalog.define(definition))

        return define if kernel is None else define(kernel)

    def load(self, path: Path | None = None) -> Source:
        """Load the ops of a file, a folder or a package.

        Parameters
        ----------
        path : path-like, optional
            By default, the entries of WORKBENCH_OP_PATH and ASCEND_CUSTOM_OPP_PATH.

        Raises
        ------
        LoadError
            With the file and line. No op has changed.
        """
        with self._loader.lock:
            state = self._loader.source_for(path)
            self._loader.load(state)
        return self._source(state)

    def watch(self, path: Path | None = None) -> Source:
        """Load a source as `load` does, and reload it whenever its files change.

        In IPython a change applies between cells, and elsewhere from a thread. A failure, the
        first load's too, is reported once and stays in the source's `error`.
        """
        with self._loader.lock:
            state = self._loader.source_for(path)
            self._follower.watch(state)
        return self._source(state)

    def reload(self) -> Changes:
        """Apply what has changed on disk to every source, and to the modules that ops import.

        Returns
        -------
        Changes
            With the names of the ops that were `added`, `changed` and `removed`.

        Raises
        ------
        LoadError
            With the file and line. Every op of that source stays on its last good revision.
        BuildError
            If a file given to `op.cpp` no longer builds.
        """
        return self._follower.reload()

    def _source(self, state: SourceState) -> Source:
        if not isinstance(state.handle, Source):
            sending.install()
            state.handle = Source(self, state)
        return state.handle

    @overload
    def on_reset(self, hook: Callable[[], object], /, *, when: When = "before") -> Hook: ...
    @overload
    def on_reset(self, /, *, when: When = "before") -> Callable[[Callable[[], object]], Hook]: ...
    def on_reset(self, hook: Any = None, /, *, when: When = "before") -> Any:
        """Add a function for `reset` to run, and return it with a `remove` method.

        Running its cell again replaces it. A cell's hooks outlive a reset; a file's go with it.

        Parameters
        ----------
        hook : callable with no arguments
        when : "before" or "after"
            Before the reset, ops still work.
        """
        if when not in ("before", "after"):
            raise DefinitionError(f'on_reset got when={when!r}. Use "before" or "after".')

        def add(function: Callable[[], object]) -> Hook:
            self._catalog.require_open()
            new = Hook(function, when, notebook.current_cell())
            if place := self._catalog.file_run():
                place[1].hooks.append(new)
            else:
                with self._catalog.lock:
                    self._hooks = hooks.add_hook(self._hooks, new)
                self._catalog.events.touch()
            return new

        return add if hook is None else add(hook)

    def _op_table(self) -> Mapping[str, object]:
        return self._catalog.lineages

    def _all_hooks(self) -> list[Hook]:
        from_files = [hook for source in self._loader.sources for hook in source.hooks]
        return hooks.without_copies(self._hooks, from_files) + from_files

    def reset(self) -> None:
        """Start clean: stop watching, and drop every holder, source and op.

        The hooks run before and after. One that fails does not stop the reset, and its error is
        raised at the end. Old handles raise `StaleError` until their names are defined again.

        Raises
        ------
        InUseError
            If called from a kernel, a rule, a hook or a file that is being loaded.
        """
        self._reset("the workbench was reset")

    def dashboard(self) -> Any:
        """Return a widget that shows the ops, holders and bridge, and follows them live.

        There is one for each workbench, so asking again costs nothing.
        """
        return extensions.views["dashboard"](self)

    def close(self) -> None:
        """Reset it for the last time. It accepts no more definitions."""
        if not self._catalog.closed:
            self._reset("its workbench was closed", close=True)

    def _reset(self, reason: str, *, close: bool = False) -> None:
        verb = "close" if close else "reset"
        # A workbench that an op or a file made for itself is its own to close.
        if not close and (_native.inside_op() or files.current_load.get()):
            raise InUseError(
                "reset cannot be called from an op's code or a file that is being loaded. "
                "Call it once that has returned."
            )
        with self._reset_lock, uninterrupted():
            if self._resetting:
                raise InUseError(f"{verb} cannot be called from a reset hook. Remove that call.")
            self._resetting = True
            try:
                known = self._all_hooks()
                failures = hooks.run(hooks.due(known, "before"))
                self._drop_everything(reason)
                self._resets += 1
                after, known = hooks.due(known, "after"), []
                gc.collect()
                failures += hooks.run(after)
                if close:  # Those hooks may have defined ops.
                    self._drop_everything(reason)
            finally:
                self._resetting = False
                self._catalog.closed |= close
                self._catalog.events.emit("reset", reason)
        hooks.raise_first(failures)

    def _drop_everything(self, reason: str) -> None:
        self._follower.clear()
        with self._loader.lock:
            self._catalog.close_holders(reason)
            for source in self._loader.sources:
                self._loader.forget(source)
            self._catalog.clear(reason)
            self._catalog.close_holders(reason)  # Any that another thread opened meanwhile.

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        entry = _Entered(self, loading=True)
        _entered.append(entry)
        try:
            yield
        finally:
            _entered.remove(entry)

    def __enter__(self) -> Self:
        self._catalog.require_open()
        _entered.append(_Entered(self, loading=False))
        return self

    def __exit__(self, *_: object) -> None:
        mine = next(entry for entry in reversed(list(_entered)) if entry.bench is self)
        try:
            self.close()
        finally:
            _entered.remove(mine)

    def __repr__(self) -> str:
        counts = text.count(len(self.registry), "op"), text.count(len(self.holders), "holder")
        return f"workbench ({'closed' if self._catalog.closed else ', '.join(counts)})"


class _Entered:
    def __init__(self, bench: Workbench, *, loading: bool) -> None:
        self.bench, self.loading = bench, loading
        self.thread = threading.current_thread()


_entered: list[_Entered] = []
_default = Workbench()


def current() -> Workbench:
    """The one that this thread entered last; else the main thread's; else the default."""
    entries = _entered[::-1]
    for entry in entries:
        if entry.thread is threading.current_thread():
            return entry.bench
    for entry in entries:
        if entry.thread is threading.main_thread() and not entry.loading:
            return entry.bench
    return _default
