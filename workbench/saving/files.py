"""`wb.save`: a module and the files beside it, written all together or not at all."""

import contextlib
import importlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from workbench.code.origins import display_path
from workbench.errors import CallError, ExistsError
from workbench.kernels.cpp import CppKernel
from workbench.live import example_files
from workbench.live.op import Op
from workbench.runtime.files import COPIES
from workbench.saving import verifying
from workbench.saving.bundles import HERE, Bundle, blaming, checksum, with_footer, written_before
from workbench.saving.ops import OpScript
from workbench.saving.values import Unwritable, joined, text
from workbench.schema.arrays import describe


class Saved(list[Path]):
    def __repr__(self) -> str:
        return "saved " + ", ".join(display_path(str(path)) for path in self)


def save(
    ops: Op | Iterable[Op],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    standalone: bool = False,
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
    standalone : bool
        Write a module that does not import the workbench, and a pytest file beside it. Each op
        is a plain function there, with the kernel and the backward that calls run now.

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
    if standalone and not module.stem.isidentifier():
        raise CallError(f"A module named {module.stem!r} cannot be imported. Choose another path.")
    kind = (
        importlib.import_module("workbench.saving.standalone.files").Standalone
        if standalone
        else _Live
    )
    files, before = (written := kind(module.name)).of(listed), written_before(module)  # type: ignore[arg-type]
    for name, data in files.items() if not overwrite else ():
        there = module.parent / name
        if there.exists() and checksum(name, there.read_bytes()) not in (
            before.get(name),
            checksum(name, data),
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
    _replace(module, files, written.verify)
    for name, known in before.items():
        with contextlib.suppress(OSError):
            ours = name not in files and PurePosixPath(name).name.removeprefix("test_").startswith(
                f"{module.stem}."
            )
            if ours and checksum(name, (module.parent / name).read_bytes()) == known:
                (module.parent / name).unlink()
    return Saved(module.parent / name for name in reversed(files))


class _Live(Bundle):
    """A module that defines the ops with the workbench."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._script = OpScript(
            lambda *given: self.array(self._script, *given), self._cpp, self._examples
        )

    def of(self, ops: list[Op]) -> dict[str, bytes]:
        self._ops = ops
        for op in ops:
            with blaming(op, "be written as source"):
                self._script.op(op)
        names = ", ".join(op.name.replace('"', "'").replace("\\", "/") for op in self._script.ops)
        if copies := [text(op.name) for op in self._script.ops if op not in ops]:
            note = "# These give way to ops of the same names in other files of the folder."
            self._script.blocks.insert(0, f"{note}\n{joined(f'{COPIES} = [', copies, ']')}")
        body = f'"""Ops: {names}."""\n\n{self._script.text()}'.encode()
        return with_footer(self.files | {self.name: body}, self.name)

    def verify(self, module: Path) -> None:
        verifying.verify(module, self._ops)

    def _cpp(self, label: str, kernel: CppKernel) -> str:
        (name, source), *headers = kernel.cpp.files
        for header, content in headers:
            if self.files.setdefault(header, content.encode()) != content.encode():
                raise Unwritable(f"two different headers are named {header}")
        return self.add(
            self._script, label, ".cc", source.encode(), str(PurePosixPath(name).parent)
        )

    def _examples(self, op: Op) -> str:
        return self.add(self._script, op.name, ".examples.safetensors", example_files.dumps(op))


def _ops_in(source: str) -> set[str]:
    listed = re.search(r'^"""Ops: (.*)\."""$', source, re.MULTILINE)
    return set(listed[1].split(", ")) if listed else set()


def _replace(module: Path, files: dict[str, bytes], verify: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as trial:
        _write(Path(trial), files)
        verify(Path(trial, module.name))
    module.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=module.parent, prefix=".") as folder:
        new, old, moved = Path(folder, "new"), Path(folder, "old"), dict[str, None]()
        _write(old, {n: p.read_bytes() for n in files if (p := module.parent / n).exists()})
        steps = list(files.items())
        if steps[1:] and module.exists():
            # While its files are replaced one by one, the module reads a whole set of the new ones.
            _write(Path(folder, "whole"), files)
            elsewhere = f"{HERE} / {text(f'{Path(folder).name}/whole')}\n".encode()
            steps.insert(0, (module.name, steps[-1][1].replace(f"{HERE}\n".encode(), elsewhere)))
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
