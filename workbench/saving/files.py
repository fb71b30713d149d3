"""`wb.save`: a module and the files beside it, written all together or not at all."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from workbench.code.origins import display_path
from workbench.errors import CallError, ExistsError, UnsupportedError
from workbench.kernels.cpp import CppKernel
from workbench.live import example_files
from workbench.live.op import Op
from workbench.runtime.files import COPIES
from workbench.saving import verifying
from workbench.saving.ops import OpScript
from workbench.saving.values import Unwritable, joined, text
from workbench.schema.arrays import describe
from workbench.schema.dtypes import Array

_FOOTER = "# Written by wb.save, format 1, which replaces these files only if they are unedited:"
_HERE = ".Path(__file__).parent"


class Saved(list[Path]):
    def __repr__(self) -> str:
        return "saved " + ", ".join(display_path(str(path)) for path in self)


def save(
    ops: Op | Iterable[Op], path: str | os.PathLike[str], *, overwrite: bool = False
) -> list[Path]:
    """Write ops as a Python module, with their kernels, rules, references and helpers.

    C++ sources, examples and large arrays go in files beside it. Before any file is replaced,
    a new process loads it, and must get the same results and gradients.

    Parameters
    ----------
    ops : Op, or several
        The ops that they call are written too.
    path : path-like
        It ends in ".py".
    overwrite : bool
        Also replace files that `wb.save` did not write, that were edited since, or that hold
        other ops.

    Returns
    -------
    list of pathlib.Path
        The module, and then the other files.
    """
    given = ops.values() if isinstance(ops, Mapping) else ops
    listed = list(given) if isinstance(given, Iterable) and not isinstance(ops, str) else [ops]
    if not listed or not all(isinstance(op, Op) for op in listed):
        raise CallError(f"wb.save got {describe(ops)}. Give it an op, or a list of ops.")
    if not isinstance(path, str | os.PathLike) or Path(path).suffix != ".py":
        raise CallError(f"wb.save got {path!r} for its path. Give it one that ends in .py.")
    module = Path(path).expanduser().resolve()
    files, before = _Module(module.name).of(listed), _written_before(module)  # type: ignore[arg-type]
    for name, data in files.items() if not overwrite else ():
        there = module.parent / name
        if there.exists() and _checksum(name, there.read_bytes()) not in (
            before.get(name),
            _checksum(name, data),
        ):
            why = (
                "was edited since wb.save wrote it"
                if name in before
                else "was not written by wb.save"
            )
            raise ExistsError(
                f"{display_path(str(there))} {why}. Choose another path, or pass overwrite=True."
            )
    if before and not overwrite:
        held = _ops_in(module.read_text("utf-8", "replace"))
        if lost := sorted(held - _ops_in(files[module.name].decode())):
            raise ExistsError(
                f"{display_path(str(module))} holds {', '.join(lost)}, which would be lost. Save "
                "the ops together, choose another path, or pass overwrite=True."
            )
    _replace(module, files, listed)  # type: ignore[arg-type]
    for name, checksum in before.items():
        with contextlib.suppress(OSError):
            ours = name not in files and name.startswith(f"{module.stem}.")
            if ours and _checksum(name, (module.parent / name).read_bytes()) == checksum:
                (module.parent / name).unlink()
    return Saved(module.parent / name for name in reversed(files))


class _Module:
    def __init__(self, name: str) -> None:
        self._name, self._stem = name, name.removesuffix(".py")
        self._files: dict[str, bytes] = {}
        self._script = OpScript(self._array, self._cpp, self._examples)

    def of(self, ops: list[Op]) -> dict[str, bytes]:
        """By name, with the module last."""
        for op in ops:
            try:
                self._script.op(op)
            except Unwritable as error:
                raise UnsupportedError(
                    f"[{op.name}] cannot be written as source: {error.args[0]}. Nothing was saved."
                ) from None
        names = ", ".join(op.name.replace('"', "'").replace("\\", "/") for op in self._script.ops)
        if copies := [text(op.name) for op in self._script.ops if op not in ops]:
            note = "# These give way to ops of the same names in other files of the folder."
            self._script.blocks.insert(0, f"{note}\n{joined(f'{COPIES} = [', copies, ']')}")
        body = f'"""Ops: {names}."""\n\n{self._script.text()}'.encode()
        files = self._files | {self._name: body}
        sums = "".join(f"#   {_checksum(name, data)}  {name}\n" for name, data in files.items())
        return files | {self._name: body + f"\n\n{_FOOTER}\n{sums}".encode()}

    def _add(self, label: str, suffix: str, data: bytes, folder: str = "") -> str:
        """Return an expression for its path."""
        label = "" if label == self._stem else "." + re.sub(r"\W+", "_", label).strip("_")
        name = str(PurePosixPath(folder, f"{self._stem}{label}{suffix}"))
        if self._files.setdefault(name, data) != data:
            return self._add(f"{label}_{len(self._files)}", suffix, data, folder)
        here = self._script.written(self) or self._script.reserve("HERE", self)
        self._script.helper(f"{here} = {self._script.module('pathlib')}{_HERE}")
        return f"{here} / {text(name)}"

    def _array(self, array: Array, hint: str) -> str:
        np.save(file := io.BytesIO(), array)
        return f"{self._script.module('numpy')}.load({self._add(hint, '.npy', file.getvalue())})"

    def _cpp(self, label: str, kernel: CppKernel) -> str:
        (name, source), *headers = kernel.cpp.files
        for header, content in headers:
            if self._files.setdefault(header, content.encode()) != content.encode():
                raise Unwritable(f"two different headers are named {header}")
        return self._add(label, ".cc", source.encode(), str(PurePosixPath(name).parent))

    def _examples(self, op: Op) -> str:
        return self._add(op.name, ".examples.safetensors", example_files.dumps(op))


def _checksum(name: str, data: bytes) -> str:
    """Of a text, without the footer and whatever its line endings are."""
    if not name.endswith((".npy", ".safetensors")):
        footer = re.escape(_FOOTER.encode()) + rb"\n(#   .*\n?)*"
        data = re.sub(footer, b"", data.replace(b"\r\n", b"\n")).strip()
    return hashlib.sha256(data).hexdigest()[:12]


def _ops_in(source: str) -> set[str]:
    listed = re.search(r'^"""Ops: (.*)\."""$', source, re.MULTILINE)
    return set(listed[1].split(", ")) if listed else set()


def _written_before(module: Path) -> dict[str, str]:
    footer = module.read_text("utf-8", "replace").partition(_FOOTER)[2] if module.is_file() else ""
    return {
        name: checksum for checksum, name in re.findall(r"^#   (\w+)  (.+)$", footer, re.MULTILINE)
    }


def _replace(module: Path, files: dict[str, bytes], ops: list[Op]) -> None:
    with tempfile.TemporaryDirectory() as trial:
        _write(Path(trial), files)
        verifying.verify(Path(trial, module.name), ops)
    module.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=module.parent, prefix=".") as folder:
        new, old, moved = Path(folder, "new"), Path(folder, "old"), dict[str, None]()
        _write(old, {n: p.read_bytes() for n in files if (p := module.parent / n).exists()})
        steps = list(files.items())
        if steps[1:] and module.exists():
            # While its files are replaced one by one, the module reads a whole set of the new ones.
            _write(Path(folder, "whole"), files)
            elsewhere = f"{_HERE} / {text(f'{Path(folder).name}/whole')}\n".encode()
            steps.insert(0, (module.name, steps[-1][1].replace(f"{_HERE}\n".encode(), elsewhere)))
        try:
            for name, data in steps:
                _write(new, {name: data})
                (module.parent / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(new / name, module.parent / name)
                moved[name] = None
        except BaseException:
            for name in (each for each in files if each in moved):
                there = module.parent / name
                shutil.move(old / name, there) if (old / name).exists() else there.unlink()
            raise


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
