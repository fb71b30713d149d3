"""An op's C++ kernel: attaching it, following its file, and looking at its launches."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.code import origins
from workbench.errors import BuildError, CallError, UnsupportedError
from workbench.kernels import compiler, texts
from workbench.kernels.cpp import CppKernel
from workbench.kernels.launches import Launches
from workbench.live.cpp_backward import CppBackward, CppRule
from workbench.loading.disk import Disk
from workbench.loading.followed import FollowedFiles
from workbench.loading.modules import Unit
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import KEPT_REVISIONS
from workbench.runtime.program import Program
from workbench.schema.arrays import describe

if TYPE_CHECKING:
    from workbench.live.op import Op


class Options(NamedTuple):
    backward: bool = False
    flags: Any = ()


def attach(op: "Op", given: object, options: Options) -> None:
    if isinstance(given, str) and re.search(r"[\n{;]", given):
        return attach_text(op, given, "source", options)
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise BuildError(f"[{op.name}] cpp got {describe(given)}. Give it C++ source, or a path.")
    module = origins.importing_module() or {}
    path = os.path.expanduser(given)
    beside = os.path.join(os.path.dirname(module.get("__file__") or ""), path)
    path = os.path.abspath(beside if os.path.exists(beside) else path)
    _attach_following(op, lambda read: texts.from_path(path, read), options, is_file=True)


def attach_text(op: "Op", source: str, name: str, options: Options) -> None:
    loader = _loader()
    path = os.path.join(os.path.dirname(loader.run.path) if loader else os.getcwd(), name)
    _attach_following(op, lambda read: texts.from_text(source, path, read), options, is_file=False)


def _loader() -> Unit | None:
    """That of the source's file which is being run."""
    loader = (origins.importing_module() or {}).get("__loader__")
    return loader if isinstance(loader, Unit) else None


def _attach_following(
    op: "Op", read: Callable[[texts.Reader], texts.CppText], options: Options, *, is_file: bool
) -> None:
    """Attach it now, and again whenever a file that was read for it changes."""
    catalog, lineage = op._catalog, op._lineage
    seen, loader = Disk(), _loader()
    made: list[Any] = []
    flags = options.flags
    if not isinstance(flags, list | tuple) or not all(isinstance(each, str) for each in flags):
        raise BuildError(f'[{op.name}] cpp got {flags!r} for flags. Give a list, such as ["-O2"].')
    build = _built_backward if options.backward else _built

    def make(files: Disk | Unit) -> Any:
        others: Sequence[str] = ()
        try:
            made.append(build(op, read(_reader(files))._replace(flags=tuple(flags))))
            others = made[-1].code.read
        except BuildError as error:
            others = compiler.users_files(error._read)
            raise
        finally:
            for path in map(os.path.abspath, others):
                files.note_open(path, False) if isinstance(files, Unit) else files.version(path)
        del made[:-KEPT_REVISIONS]
        return made[-1]

    catalog.attach(lineage, kernel := make(loader or seen))
    if loader:  # The source reloads with all that its files read.
        return
    files = FollowedFiles(
        lineage,
        kernel.label,
        seen,
        lambda disk: catalog.renew(lineage, make(disk)),
        lambda definition: any(
            a.value is each for a in definition.attached.values() for each in made
        ),
    )
    lineage.followed.pop(kernel.label, None)
    if is_file or len(kernel.code.cpp.files) > 1 or kernel.code.read:
        op._bench._follower.follow(files)


def _reader(files: Disk | Unit) -> texts.Reader:
    return lambda path: data if isinstance(data := files.read(path), bytes) else None


def _built(op: "Op", cpp: texts.CppText) -> CppKernel:
    """It is built before it is attached, so that a failure leaves the op as it was."""
    catalog, lineage, kernel = op._catalog, op._lineage, CppKernel(cpp)
    definition = catalog.definition(lineage).attach(kernel, own=False)
    if "infer" not in definition.capabilities:
        raise UnsupportedError(
            f"[{op.name}] has no infer rule, which a C++ kernel needs because its outputs are "
            "allocated before it runs. Attach one with @op.infer first."
        )
    trial, built = lineage.program_for(Fingerprint.of(definition, lineage.fingerprint)), False
    for example in catalog.examples(lineage):
        # It may be from an older signature, or the kernel may be for other dtypes.
        with contextlib.suppress(CallError):
            built = bool(declared(op, trial, *example.arguments()))
    if not built:
        (kernel.build_as_written if definition.hosting else kernel.build_for_float32)(
            definition.schema
        )
    return kernel


def _built_backward(op: "Op", cpp: texts.CppText) -> CppRule:
    rule, schema = CppRule("backward", CppBackward(cpp)), op._catalog.definition(op._lineage).schema
    rule.fit(schema)
    rule.code.build_as_written(schema)
    return rule


def declared(op: "Op", program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launches:
    if hosting := program.definition.hosting:
        twin = hosting.twin_op([program], hosting.example(args, kwargs))
        return declared(twin, twin._program(), *twin._lineage.examples[0].arguments())
    holder = op._lineage.open_holder({}, program, listed=False)
    prepared = program.prepare(holder, "declare", *program.bind_specs(args, kwargs))
    assert prepared and prepared.declaration  # The holder is pinned.
    return Launches(prepared.declaration.launches)
