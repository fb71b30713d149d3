"""An op's C++ kernel: attaching it, following its file, and looking at its launches."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.cards.model import Card, Code, Shown, Table
from workbench.errors import BuildError, CallError, UnsupportedError
from workbench.kernels import sources
from workbench.kernels.cpp import CppKernel
from workbench.loading.disk import Disk
from workbench.loading.followed import FollowedFiles
from workbench.loading.modules import Unit
from workbench.runtime import origins
from workbench.runtime.definition import CPP, fingerprint
from workbench.runtime.launches import Launch
from workbench.runtime.lineage import Lineage
from workbench.runtime.originals import Originals
from workbench.runtime.program import Program
from workbench.schema.arrays import describe

if TYPE_CHECKING:
    from workbench.live.op import Op


class Launches(Shown, list[Launch]):
    def _card(self) -> Card:
        rows = [(Code(x.entry), x.blocks, Code(" ".join(map(repr, x.slots)))) for x in self]
        return Card("launches", body=Table(("entry", "blocks", "slots"), rows, "no launches"))


def attach(op: "Op", given: object) -> None:
    if isinstance(given, str) and re.search(r"[\n{;]", given):
        return attach_text(op, given, "source")
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise BuildError(f"[{op.name}] cpp got {describe(given)}. Give it C++ source, or a path.")
    module = origins.importing_module() or {}
    path = os.path.expanduser(given)
    beside = os.path.join(os.path.dirname(module.get("__file__") or ""), path)
    path = os.path.abspath(beside if os.path.exists(beside) else path)
    _attach_following(op, lambda read: sources.from_path(path, read), is_file=True)


def attach_text(op: "Op", source: str, name: str) -> None:
    loader = _loader()
    path = os.path.join(os.path.dirname(loader.run.path) if loader else os.getcwd(), name)
    _attach_following(op, lambda read: sources.from_text(source, path, read), is_file=False)


def _loader() -> Unit | None:
    """That of the source's file which is being run."""
    loader = (origins.importing_module() or {}).get("__loader__")
    return loader if isinstance(loader, Unit) else None


def _attach_following(
    op: "Op", read: Callable[[sources.Reader], sources.CppSource], *, is_file: bool
) -> None:
    """Attach it now, and again whenever a file that was read for it changes."""
    if loader := _loader():  # The source reloads with all that its files read.
        _attach(op, read(_reader(loader)))
        return
    seen = Disk()
    kernel = _attach(op, read(_reader(seen)))

    def remake(disk: Disk) -> None:
        nonlocal kernel
        kernel = _attach(op, read(_reader(disk)), again=True)

    def wanted() -> bool:
        definition = op._catalog.newest(op._lineage)
        rule = definition.rules.get(CPP) if definition else None
        return op._lineage.rolled_back or (
            rule is not None and rule.function.source == kernel.source
        )

    if is_file or len(kernel.source.files) > 1:
        op._bench._follower.follow(op.name, FollowedFiles(seen, remake, wanted))
    elif op._lineage.followed:
        op._bench._follower.follow(op.name, None)


def _reader(files: Disk | Unit) -> sources.Reader:
    return lambda path: data if isinstance(data := files.read(path), bytes) else None


def _attach(op: "Op", source: sources.CppSource, *, again: bool = False) -> CppKernel:
    """Build first, so that a failure leaves the op as it was."""
    catalog, lineage = op._catalog, op._lineage
    kernel = CppKernel(source)
    definition = catalog.definition(lineage).with_rule(CPP, kernel, own=False)
    if "infer" not in definition.capabilities:
        raise UnsupportedError(
            f"[{op.name}] has no infer rule, which a C++ kernel needs because its outputs are "
            "allocated before it runs. Attach one with @op.infer first."
        )
    earlier = lineage.current.source if lineage.current else None
    trial, built = Program(fingerprint(definition, earlier), lineage.last_number + 1), False
    for example in catalog.examples(lineage):
        try:
            built = bool(declared(op, trial, *example.arguments()))
        except CallError:
            continue  # It is from an older signature, or the kernel is for other dtypes.
    if not built:
        kernel.build_for_float32(definition.schema)
    # The same text is no newer for a header's edit, or for being run along with the Python kernel.
    before = _latest_kernel(lineage) if again or catalog.is_being_defined(lineage) else None
    kept = before.originals if before and before.source.text == source.text else None
    with catalog.lock:
        kernel.originals = kept or Originals(lineage, catalog.is_waiting)
        kernel.originals.add_callees_of(trial.source)
    if again:
        catalog.replace_rule(lineage, CPP, kernel, renewed=not kept)
    else:
        catalog.attach(lineage, CPP, kernel)
    return kernel


def _latest_kernel(lineage: Lineage) -> CppKernel | None:
    programs = [lineage.current, *reversed(lineage.history)]
    rules = (program.definition.rules.get(CPP) for program in programs if program)
    return next((rule.function for rule in rules if rule), None)


def declared(op: "Op", program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launches:
    if "launch" not in program.capabilities:
        raise UnsupportedError(
            f"[{op.name}] declares no launches. Add a C++ kernel with op.cpp or %%kernel."
        )
    inputs, attributes = program.bind_specs(args, kwargs)
    holder = op._lineage.open_holder({}, program, listed=False)
    backend = next(name for name, launches in program.backends.items() if launches)
    stage = holder.compile if "compile" in program.capabilities else holder.infer
    outputs = stage(program.native, inputs, attributes)
    if outputs is None or any(None in shape for port in outputs for shape, _ in port):
        raise UnsupportedError(
            f"[{op.name}] launches need an infer rule that gives every dimension, because their "
            "outputs are allocated before they run."
        )
    return Launches(
        holder.follow()
        .declare(inputs, outputs, attributes, [*program.backends].index(backend))
        .launches
    )
