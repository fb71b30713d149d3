"""Files other than modules that an op was made from, such as a C++ kernel and its headers."""

from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.loading.disk import Disk
from workbench.runtime.lineage import Notice


class FollowedFiles:
    def __init__(
        self, seen: Disk, remake: Callable[[Disk], None], wanted: Callable[[], bool]
    ) -> None:
        """`remake` reads the files again and applies them, for as long as they are `wanted`."""
        self.seen = seen
        self.wanted = wanted
        self.error: WorkbenchError | None = None
        self.notice = Notice(None)
        self._remake = remake

    def refresh(self) -> bool:
        """Apply any change, and say whether there was one. A failure is kept in `error`."""
        if self.seen.agrees_with(Disk()):
            return False
        disk = Disk()
        try:
            self._remake(disk)
            self.error = self.notice.message = None
        except WorkbenchError as error:
            self.error = error
        self.seen = disk
        return True
