"""A module with the files beside it, and the checksums that tell whether they were edited."""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from workbench.errors import UnsupportedError
from workbench.live.op import Op
from workbench.saving.script import Script
from workbench.saving.values import Unwritable, text
from workbench.schema.dtypes import Array

_FOOTER = "# Written by wb.save, format 1, which replaces these files only if they are unedited:"
HERE = ".Path(__file__).parent"


class Bundle:
    def __init__(self, name: str) -> None:
        self.name, self.stem = name, name.removesuffix(".py")
        self.files: dict[str, bytes] = {}

    def of(self, ops: list[Op]) -> dict[str, bytes]:
        """Return the files by name, with the module last."""
        raise NotImplementedError

    def verify(self, module: Path) -> None:
        """Raise unless the files, which are written there, do what the live ops do."""
        raise NotImplementedError

    def add(self, script: Script, label: str, suffix: str, data: bytes, folder: str = "") -> str:
        """Add a file, and return an expression for its path."""
        label = "" if label == self.stem else "." + re.sub(r"\W+", "_", label).strip("_")
        name = str(PurePosixPath(folder, f"{self.stem}{label}{suffix}"))
        if self.files.setdefault(name, data) != data:
            return self.add(script, f"{label}_{len(self.files)}", suffix, data, folder)
        here = script.written(self) or script.reserve("HERE", self)
        script.helper(f"{here} = {script.module('pathlib')}{HERE}")
        return f"{here} / {text(name)}"

    def array(self, script: Script, array: Array, hint: str, folder: str = "") -> str:
        np.save(file := io.BytesIO(), array)
        path = self.add(script, hint, ".npy", file.getvalue(), folder)
        return f"{script.module('numpy')}.load({path})"


@contextlib.contextmanager
def blaming(op: Op, what: str) -> Iterator[None]:
    try:
        yield
    except Unwritable as error:
        problem = f"[{op.name}] cannot {what}: {error.args[0]}. Nothing was saved."
        raise UnsupportedError(problem) from None


def checksum(name: str, data: bytes) -> str:
    """Return that of a file. For a text, the footer and the kind of line ending do not count."""
    if not name.endswith((".npy", ".safetensors")):
        footer = re.escape(_FOOTER.encode()) + rb"\n(#   .*\n?)*"
        data = re.sub(footer, b"", data.replace(b"\r\n", b"\n")).strip()
    return hashlib.sha256(data).hexdigest()[:12]


def with_footer(files: dict[str, bytes], holder: str) -> dict[str, bytes]:
    """Return them with all their checksums at the end of that one."""
    sums = "".join(f"#   {checksum(name, data)}  {name}\n" for name, data in files.items())
    return files | {holder: files[holder] + f"\n\n{_FOOTER}\n{sums}".encode()}


def written_before(module: Path) -> dict[str, str]:
    """Return the checksums of the last save. A standalone module's are in its tests."""
    holders = (each for each in (module.with_name(f"test_{module.name}"), module) if each.is_file())
    footer = "".join(each.read_text("utf-8", "replace").partition(_FOOTER)[2] for each in holders)
    return {name: digits for digits, name in re.findall(r"^#   (\w+)  (.+)$", footer, re.MULTILINE)}
