"""One loaded file, folder or package, and an attempt to bring it up to date."""

import threading
import traceback
from collections.abc import Collection

from workbench.code.origins import display_path
from workbench.errors import LoadError
from workbench.loading import discovery, imported
from workbench.loading.disk import Disk
from workbench.loading.generation import Generation
from workbench.loading.modules import Unit
from workbench.runtime import files, limits
from workbench.runtime.catalog import Catalog
from workbench.runtime.claims import Update
from workbench.runtime.files import Load
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.hooks import Hook
from workbench.runtime.lineage import Claim, Notice
from workbench.runtime.locks import interruptibly


class SourceState:
    def __init__(self, paths: tuple[str, ...], *, from_environment: bool) -> None:
        self.paths = paths
        self.from_environment = from_environment
        #: The user's `Source`, once there is one.
        self.handle: object = None
        self.generation = Generation(self.table, Disk(), None)
        self.claims: dict[str, Claim] = {}
        #: What the last attempt read, whether it worked or not.
        self.seen = Disk()
        self.error: LoadError | None = None
        #: Holds the error's text until somebody has been told.
        self.notice = Notice(None)
        #: What `imported.refreshes` was then.
        self.refreshes = 0
        #: The names of the user's other modules that its files import, or did in a failed load.
        self.outside: set[str] = set()
        self.watched = False
        self.loaded = False
        self.building: dict[int, Generation] = {}

    @property
    def label(self) -> str:
        return ", ".join(map(display_path, self.paths)) or "the empty op path"

    @property
    def hooks(self) -> list[Hook]:
        return [hook for unit in list(self.generation.units.values()) for hook in unit.run.hooks]

    def is_current(self) -> bool:
        return self.refreshes == imported.refreshes and self.seen.is_current()

    def table(self) -> Generation:
        return self.building.get(threading.get_ident(), self.generation)


class Attempt:
    """The next generation of a source. Nothing outside it changes until it is accepted."""

    def __init__(
        self, catalog: Catalog, source: SourceState, disk: Disk, insist: Collection[str] = ()
    ) -> None:
        self.source = source
        self.error: LoadError | None = None
        self.generation = Generation(source.table, Disk(disk), source.generation)
        self.update = Update(source, source.claims, source.claims, Load(catalog), insist)
        self._catalog = catalog

    def build(self) -> None:
        """Run what has changed. Any failure but Ctrl-C is kept in `error`."""
        source, new = self.source, self.generation
        token = files.current_load.set(self.update.load)
        source.building[threading.get_ident()] = new
        try:
            interruptibly(lambda: limits.limited(self._run_files))
        except BaseException as error:
            self.error = self._explain(error)
            if isinstance(error, KeyboardInterrupt):
                raise
        finally:
            new.finish()
            source.refreshes = imported.refreshes
            source.outside |= new.outside
            del source.building[threading.get_ident()]
            files.current_load.reset(token)

    def _run_files(self) -> None:
        old, new = self.source.generation, self.generation
        kept = old.still_valid(new.disk)
        outdated = set(old.units.copy().values()).difference(kept)
        if written := {name for unit in outdated for name in unit.wrote_to}:
            imported.refresh(old.outside, also=written)  # Only that undoes the writes.
            kept = old.still_valid(new.disk)
        new.entries = discovery.entries_of(self.source.paths, new.disk)
        roots = dict(new.entries)
        if any(roots.get(target, before) != before for target, before in old.entries):
            kept = []  # A folder became a package, or stopped being one.
        new.start(self.update.load, kept)
        for entry in new.entries:
            new.unit(*entry)
        runs = -1
        while runs < len(new.fresh):  # Fingerprints run the helpers that kernels import.
            runs = len(new.fresh)
            new.drop_unreachable()
            self.update.new = self._claims()

    def _claims(self) -> dict[str, Claim]:
        load, old = self.update.load, self.source.claims
        before = {u.run for u in self.source.generation.units.copy().values() if not u.failed}
        runs = list(load.runs.values())
        touched = {name for run in before.symmetric_difference(runs) for name in run.names}
        claims, examples = {}, load.examples()
        for run in runs:
            for name in run.definitions:
                if name in claims and run.has_copy(name):
                    continue
                if name in old and name not in touched:
                    claims[name] = old[name]
                    continue
                definition = load.definition(name)
                if definition.defect:
                    raise LoadError(
                        f"{display_path(run.path)}: {definition.defect}", path=run.path
                    ) from definition.defect
                earlier = old[name].fingerprint if name in old else None
                preview = load.previews[name][0].fingerprint if name in load.previews else None
                fingerprint = Fingerprint.of(definition, preview, earlier)
                claims[name] = Claim(run.path, fingerprint, examples[name])
        return claims

    def _explain(self, error: BaseException) -> LoadError:
        if isinstance(error, LoadError):
            return error
        path, line, text = self.source.label, 0, None
        for frame, number in traceback.walk_tb(error.__traceback__):
            unit = frame.f_globals.get("__loader__")
            if isinstance(unit, Unit) and unit.text:
                path, line, text = unit.run.path, number, unit.text.line(number)
        problem = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, limits.Overdue):
            problem = f"{error}, so it was stopped. wb.reload() has no time limit."
        paths = {unit.run.path for unit in self.generation.fresh}
        if isinstance(error, SyntaxError) and error.filename in paths:
            path, line, text = str(error.filename), error.lineno or 1, error.text
            problem = f"{type(error).__name__}: {error.msg}"
        lines = [f"{display_path(path)}:{line}: {problem}" if line else f"{path}: {problem}"]
        lines += [f"    {text.strip()[:200]}"] if text and text.strip() else []
        lines += ["Its ops stay on their last good revisions."] if self.source.claims else []
        explained = LoadError("\n".join(lines), path=path)
        explained.__cause__ = error
        return explained

    @property
    def takes_away(self) -> bool:
        return bool(self.error) or not self.update.old.keys() <= self.update.new.keys()

    def accept(self) -> None:
        source, new = self.source, self.generation
        new.take_over(source.generation)
        source.generation, source.claims, source.seen = new, dict(self.update.new), new.disk
        source.error, source.notice.message, source.loaded = None, None, True
        source.outside = new.outside
        self._close()

    def abandon(self) -> None:
        old = self.source.generation
        old.take_over(self.generation)
        old.retire_changed_texts(self.generation.disk)
        self._close()

    def _close(self) -> None:
        load = self.update.load
        self._catalog.stop_expecting(load)
        for _, holder in load.holders:
            holder.close("its file failed to load")
        load.previews.clear()
