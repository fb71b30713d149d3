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
from workbench.runtime.files import Load
from workbench.runtime.locks import Lock

_NUMBERS = itertools.count(1)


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
            if not unit.failed:
                load.include(unit.run)

    def finish(self) -> None:
        """Undo what the files did to `sys.path`. What installed packages added stays."""
        if (before := self._sys_path) is not None:  # Else it failed before it started.
            self.added_roots()
            theirs = [p for p in sys.path if p not in before and origins.is_installed(os.fspath(p))]
            sys.path[:] = before + theirs
        self.load = None
        self.disk.detach()

    def unit(self, target: Target, roots: tuple[str, ...]) -> Unit:
        location = target.location
        if self.load and (unit := self.units.get(location)) and not unit.failed:
            return unit
        with self._lock:
            above = os.path.dirname(location)
            is_new = location not in self.units and above != location
            if is_new and discovery.is_package(above, self.disk):
                self.unit(discovery.folder_target(above, self.disk), roots)
            unit = self.units.get(location)
            return unit if unit and not unit.failed else self._run(Unit(target, roots, self._table))

    def _run(self, unit: Unit) -> Unit:
        target, load = unit.target, self.load
        if len(self.units) > MAX_FILES:
            raise discovery.too_many_files(os.path.dirname(target.location))
        self.units[target.location] = unit
        self.fresh.append(unit)
        sys.modules[unit.module.__name__] = unit.listed
        if load:
            load.include(unit.run)
        try:
            if target.has_code:
                unit.execute(self.disk)
        except BaseException:
            unit.failed = True
            if load:
                load.exclude(unit.run)
            raise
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
            dependents[location] += unit.wrote_to  # Only running them afresh undoes that.
            above = unit.above
            # A package holds its submodules as attributes, and a kept module is never patched.
            dependents[location].append(above)
            if above in changed and units[above].target.has_code:
                dependents[above].append(location)
        outdated = _closure(changed, dependents.__getitem__)
        return [unit for location, unit in units.items() if location not in outdated]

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
