"""What the processes of one `workbench run` have found. They share a folder, and append to it."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from workbench.code.listing import is_cell
from workbench.interpreter.observers import Hazard, Observer


class Settings(NamedTuple):
    gpu: str
    #: Whether to check the functions that launched kernels.
    checks: bool = False
    #: The file that cells belong to, if the program is a notebook.
    notebook: str = ""


class Journal(Observer):
    """In the program's processes, it observes every launch."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = Settings(*json.loads((folder / "settings").read_text()))
        self._seen: set[object] = set()

    @staticmethod
    def create(folder: Path, settings: Settings) -> "Journal":
        (folder / "settings").write_text(json.dumps(settings))
        for name in ("launches", "findings", "reports"):
            (folder / name).touch()
        return Journal(folder)

    def _append(self, name: str, data: bytes) -> None:
        """One write, so that no other process comes between. A daemon may outlive the folder."""
        with contextlib.suppress(FileNotFoundError), open(self.folder / name, "ab", 0) as file:
            file.write(data)

    def add(self, name: str, entry: dict[str, Any]) -> None:
        self._append(name, f"{json.dumps(entry)}\n".encode())

    def read(self, name: str) -> list[dict[str, Any]]:
        return list(map(json.loads, (self.folder / name).read_text().splitlines()))

    def claim(self, key: object) -> bool:
        """True for the first of all the processes to ask with that key."""
        try:
            (self.folder / hashlib.sha256(ascii(key).encode()).hexdigest()).touch(exist_ok=False)
        except OSError:
            return False
        return True

    def stop(self) -> None:
        (self.folder / "stopped").touch()

    @property
    def is_stopped(self) -> bool:
        return (self.folder / "stopped").exists()

    @property
    def launches(self) -> int:
        return (self.folder / "launches").stat().st_size

    def prepare(self, execution: Any) -> None:
        self._append("launches", b".")

    def notice(self, hazard: Hazard) -> None:
        """One fault is listed once, whatever the program, the offset and the process."""
        file, line = hazard.line
        key = hazard.check, hazard.is_fault, hazard.kernel, file, line
        if key not in self._seen and self.claim(key):
            finding = {
                "check": hazard.check,
                "status": "failed" if hazard.is_fault else "remark",
                "kernel": hazard.kernel,
                "file": (is_cell(file) and self.settings.notebook) or os.path.abspath(file),
                "line": line,
                "message": hazard.message,
            }
            self.add("findings", finding)
        self._seen.add(key)
