"""One complete set of a source's modules. A reload builds the next one beside it."""

import functools
import itertools
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable

from workbench.code import origins
from workbench.loading import discovery
from workbench.loading.discovery import Entry, Target
from workbench.loading.disk import MAX_FILES, Disk
from workbench.loading.modules import Table, Unit
from workbench.runtime import enums, files
from workbench.runtime.files import Load
from workbench.runtime.locks import Lock

_NUMBERS = itertools.count(1)
_CYCLE_SECONDS = 10


class Generation:
    def __init__(
        self, table: Callable[[], Table], disk: Disk, earlier: "Generation | None"
    ) -> None:
        """`table` gives the generation that an import made at that moment should use."""
        self.disk = disk
        #: By location.
        self.units: dict[str, Unit] = {}
        self.entries: list[Entry] = []
        #: While it is being built: where definitions go, and the units that were run for it.
        self.load: Load | None = None
        self.fresh: list[Unit] = []
        #: The names of the user's other modules that its files import.
        self.outside: set[str] = set()
        self._table = table
        self._lock = Lock()
        self._sys_path: list[str] | None = None
        self._added_roots: list[str] = list(earlier._added_roots) if earlier else []
        self._names: dict[str, str] = earlier._names if earlier else {}
        self._locations: dict[str, str] = earlier._locations if earlier else {}

    def name_of(self, location: str) -> str:
        """A name in `sys.modules` that no import statement would think of."""
        if location not in self._names:
            stem = os.path.basename(location).removesuffix(".py").replace(".", "_")
            name = self._names[location] = f"{stem}@{next(_NUMBERS)}"
            self._locations[name] = location
        return self._names[location]

    def location_of(self, name: str) -> str | None:
        return self._locations.get(name)

    def added_roots(self) -> list[str]:
        for path in self._added_paths():
            if (folder := os.path.abspath(path)) not in self._added_roots:
                self._added_roots.append(folder)
        return self._added_roots

    def _added_paths(self) -> list[str]:
        if self.load is None or self._sys_path in (None, sys.path):
            return []
        added = list(sys.path)
        for path in self._sys_path or ():
            if path in added:
                added.remove(path)
        return [path for path in map(os.fspath, added) if not origins.is_installed(path)]

    def start(self, load: Load, kept: Iterable[Unit]) -> None:
        self.load, self._sys_path = load, list(sys.path)
        for unit in kept:
            self.units[unit.target.location] = unit
            self.outside.update(list(unit.outside))
            if not unit.failed:
                load.include(unit.run)

    def finish(self) -> None:
        """Undo what the files did to `sys.path`. What installed packages added stays."""
        if (before := self._sys_path) is not None:  # Else it failed before it started.
            self.added_roots()
            theirs = [p for p in sys.path if p not in before and origins.is_installed(os.fspath(p))]
            sys.path[:] = before + theirs
        self.load = None
        for unit in self.fresh:
            unit.being_built = None
        self.disk.detach()

    def unit(self, target: Target, roots: tuple[str, ...]) -> Unit:
        location = target.location
        above = os.path.dirname(location)
        is_new = location not in self.units and above != location
        if is_new and discovery.is_package(above, self.disk):
            self.unit(discovery.folder_target(above, self.disk), roots)
        with self._lock:
            unit = self.units.get(location)
            if must_run := unit is None or unit.failed:
                if len(self.units) > MAX_FILES:
                    raise discovery.too_many_files(above)
                unit = self.units[location] = Unit(target, roots, self._table)
                unit.running.acquire()
        assert unit is not None
        if must_run:
            return self._run(unit)
        # Another thread may be running it, and be waiting for this one, as in any cycle of imports.
        if unit.running.acquire(timeout=_CYCLE_SECONDS):
            unit.running.release()
        return self.unit(target, roots) if unit.failed else unit

    def _run(self, unit: Unit) -> Unit:
        load = self.load
        token = files.current_load.set(load or files.current_load.get())
        try:
            unit.being_built = self if load else None
            self.fresh.append(unit)
            sys.modules[unit.module.__name__] = unit.listed
            if load:
                load.include(unit.run)
            if unit.target.has_code:
                unit.execute(self.disk)
        except BaseException:
            unit.failed = True
            if load:
                load.exclude(unit.run)
            raise
        finally:
            files.current_load.reset(token)
            unit.running.release()
        self._adopt_children(unit)
        return unit

    def _adopt_children(self, unit: Unit) -> None:
        """Link it with its package and its submodules, some of which may have been kept."""
        location = unit.target.location
        if parent := self.units.get(os.path.dirname(location)):
            parent.adopt(os.path.basename(location).removesuffix(".py"), unit)
        for inner, child in self.units.copy().items() if unit.target.folder else ():
            if os.path.dirname(inner) == location and not child.failed:
                unit.adopt(os.path.basename(inner).removesuffix(".py"), child)

    def still_valid(self, disk: Disk) -> list[Unit]:
        """The units that need not run again: neither they nor what they import has changed."""
        units = dict(self.units)
        find = functools.cache(lambda folder, name: discovery.find(folder, name, disk))
        changed = {location for location, unit in units.items() if unit.is_outdated(disk, find)}
        dependents: dict[str, list[str]] = defaultdict(list)
        for location, unit in units.items() if changed else ():
            for needed in list(unit.needs):
                dependents[needed].append(location)
            above = unit.above
            # A package holds its submodules as attributes, and a kept module is never patched.
            dependents[location].append(above)
            if above in changed and units[above].target.has_code:
                dependents[above].append(location)
        outdated, examined = _closure(changed, dependents.__getitem__), set[str]()
        # What the old text left in a helper, at import or in a call, goes only with a new run.
        while helpers := _closure(outdated, self._needs) - outdated - examined:
            examined |= helpers
            dirty = {each for each in helpers if each in units and units[each].has_changed_state()}
            outdated |= _closure(dirty, dependents.__getitem__)
        return [unit for location, unit in units.items() if location not in outdated]

    def _needs(self, location: str) -> list[str]:
        unit = self.units.get(location)
        return list(unit.needs) if unit else []

    def drop_unreachable(self) -> None:
        """Forget the helpers that nothing imports any more, as a fresh process would."""

        def needed_by(location: str) -> list[str]:
            unit = self.units.get(location)
            return [*unit.needs, unit.above] if unit else []

        reached = _closure({entry.target.location for entry in self.entries}, needed_by)
        for location in self.units.keys() - reached:
            unit = self.units.pop(location)
            if self.load and not unit.failed:
                self.load.exclude(unit.run)

    def take_over(self, other: "Generation") -> None:
        """Put these modules in `sys.modules`, and their texts under their paths, for `other`'s."""
        for unit in [*other.units.values(), *other.fresh]:
            mine = self.units.get(unit.target.location)
            if mine is unit:
                continue
            if unit.text:
                unit.text.retire()
            if mine:
                enums.equate_with_successors(vars(unit.module))
                sys.modules[mine.module.__name__] = mine.listed
            else:
                sys.modules.pop(unit.module.__name__, None)

    def retire_changed_texts(self, disk: Disk) -> None:
        """After a failed reload, only the texts that are still on disk go by their paths."""
        for unit in self.units.copy().values():
            if unit.text and disk.read(unit.target.path) == unit.data:
                unit.text.publish()
            elif unit.text:
                unit.text.retire()


def _closure(start: set[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    reached, frontier = set(start), list(start)
    while frontier:
        new = set(neighbours(frontier.pop())) - reached
        reached |= new
        frontier += new
    return reached
