"""Files other than modules that an op was made from, such as a C++ kernel and its headers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.errors import WorkbenchError
from workbench.loading.disk import Disk
from workbench.runtime.definition import Definition
from workbench.runtime.lineage import Lineage, Notice


@dataclass(eq=False)
class FollowedFiles:
    lineage: Lineage
    #: That of the kernel or rule that is made from them.
    label: str
    seen: Disk
    #: Reads the files again and applies them.
    remake: Callable[[Disk], None]
    #: Whether a definition has what was made from them.
    is_in: Callable[[Definition], bool]
    error: WorkbenchError | None = None
    notice: Notice = field(default_factory=lambda: Notice(None))

    def refresh(self, newest: Definition | None) -> bool:
        """Apply any change, and say whether there was one. A failure is kept in `error`."""
        if self.seen.agrees_with(Disk()):
            return False
        if newest is None or not self.is_in(newest):  # A rollback may bring it back.
            self.seen = self.seen.now()
            return False
        disk, self.lineage.followed[self.label] = Disk(), self
        try:
            self.remake(disk)
            self.error = self.notice.message = None
        except WorkbenchError as error:
            self.error = error
        self.seen = disk
        return True

    def is_wanted(self, newest: Definition | None) -> bool:
        kept = [program.definition for program in self.lineage.history]
        return any(each and self.is_in(each) for each in [newest, *kept])
