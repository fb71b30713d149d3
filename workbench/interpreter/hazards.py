"""Observers for faults that show only on a GPU, since the interpreter gets by without them."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter import buffers, frontend, gpus
from workbench.interpreter.buffers import Buffer
from workbench.interpreter.building import Builder
from workbench.interpreter.compiled import Compiled
from workbench.interpreter.execution import Execution
from workbench.interpreter.launching import Launch, spell_program
from workbench.interpreter.observers import Hazard, KernelFault, Observer
from workbench.interpreter.registers import Kind, Site, Value, dtype_of

_TF32 = 0


class Races(Observer):
    def __init__(self, found: list[Hazard]) -> None:
        self._found = found

    def prepare(self, execution: Execution) -> None:
        execution.finds_races = True

    def end(self, execution: Execution) -> None:
        self._found += map(execution.hazard_of, execution.races)


class Tuning(Observer):
    """An autotuner times each configuration on the call's own tensors, so updates pile up."""

    def __init__(self, found: list[Hazard]) -> None:
        self._found = found

    def end(self, execution: Execution) -> None:
        launch = execution.launch
        if not launch.choice or (restored := frontend.restored(launch.choice.tuner)) is None:
            return
        touched = [
            (site, each) for site in execution.code.sites for each in execution.touched(site)
        ]
        for site, buffer in touched:
            if site.adds and buffer.name not in restored:
                return self._report(
                    launch, site, f"adds to {buffer.name!r}", "reset_to_zero", buffer
                )
        read = {buffer.start for site, buffer in touched if site.kind is Kind.READ}
        stores = {b: site for site, b in touched if site.kind is Kind.WRITE and b.start in read}
        if restored or not stores:
            return
        before = {each: each.view().copy() for site, each in touched if site.kind is not Kind.READ}
        try:
            Execution(launch, builder=Builder).run()
            for buffer, site in stores.items():
                if (buffer.view() != before[buffer]).any():
                    self._report(
                        launch, site, f"updates {buffer.name!r} in place", "restore_value", buffer
                    )
        finally:
            for buffer, saved in before.items():
                buffer.view()[:] = saved

    def _report(self, launch: Launch, site: Site, what: str, remedy: str, buffer: Buffer) -> None:
        message = (
            f"{launch.say(what, site.line)}\nOn a GPU the autotuner runs it many times, and the "
            f"changes pile up. Give it {remedy}=[{buffer.name!r}]."
        )
        self._found.append(
            launch.hazard("memory", message, site.line, f"tuning of {launch.kernel}")
        )


class Strict(Observer):
    """Under a simulation, it tells the other observers of each hazard, and raises each fault."""

    def prepare(self, execution: Execution) -> None:
        execution.finds_races = True

    def progress(self, execution: Execution) -> None:
        if isinstance(error := execution.error, KernelFault):
            self._tell(execution, [error.hazard])
        elif error and execution.fault:
            is_fault, line = not isinstance(error, UnsupportedError), execution.fault.site.line
            check = "assertion" if is_fault else "unsupported"
            self._tell(
                execution, [execution.launch.hazard(check, str(error), line, is_fault=is_fault)]
            )

    def end(self, execution: Execution) -> None:
        found = list(map(execution.hazard_of, execution.races))
        if execution.launch.choice:
            Tuning(found).end(execution)
        self._tell(execution, found)
        if fault := next((each for each in found if each.is_fault), None):
            raise KernelFault.of(fault)

    def _tell(self, execution: Execution, found: list[Hazard]) -> None:
        for observer, hazard in itertools.product(execution.observers, found):
            observer.notice(hazard)


class Compiling(Observer):
    """Compiles each kernel all the way for the chosen GPU, and sees which others it would fit."""

    def __init__(self, found: list[Hazard]) -> None:
        self._found = found
        #: By kernel, the names of the other GPUs that it would not fit.
        self.unfit: dict[str, list[str]] = {}

    def end(self, execution: Execution) -> None:
        launch, gpu = execution.launch, execution.launch.source.gpu
        kernel = f"Triton kernel {launch.kernel}"
        for each in launch.source.operations:
            is_single = each.name == "tt.dot" and each.operand_types[0].element == "f32"
            if is_single and each.attributes["inputPrecision"] == _TF32:
                message = (
                    f"{kernel} is exact here, but a GPU rounds the float32 inputs of tl.dot to "
                    'TF32, which has 10 bits. For full precision pass input_precision="ieee", at '
                    f"{each.line}"
                )
                self._found.append(Hazard("precision", "TF32", message, is_fault=False))
        try:
            needed, misfit = launch.compiled.metadata.shared, launch.compiled.misfit
        except Exception as error:
            return self._found.append(
                Hazard("shape", kernel, f"{kernel} does not compile for the {gpu.name}: {error}")
            )
        if misfit:
            unit = "bytes of " if misfit.name == "shared memory" else ""
            message = (
                f"{kernel} needs {misfit.required:,} {unit}{misfit.name}, and the {gpu.name} has "
                f"{misfit.limit:,}. Use smaller blocks or fewer stages"
            )
            self._found.append(Hazard("shape", kernel, message))
        elif launch.kernel not in self.unfit:
            others = (each for each in gpus.ALL if each is not gpu)
            self.unfit[launch.kernel] = [
                each.name for each in others if not _fits(launch, each, needed)
            ]

    def remarks(self) -> Iterator[Hazard]:
        names = {name for each in self.unfit.values() for name in each}
        if names:
            kernels = ", ".join(kernel for kernel, each in self.unfit.items() if each)
            listed = ", ".join(each.name for each in gpus.ALL if each.name in names)
            yield Hazard(
                "shape",
                "other GPUs",
                f"{kernels} would not compile for or fit: {listed}",
                is_fault=False,
            )


def _fits(launch: Launch, gpu: gpus.Gpu, needed: int) -> bool:
    """True if the kernel, in any of its configurations, would fit that GPU.

    `needed` is its shared memory on the chosen GPU. No other needs twice as much.
    """
    for each in launch.choice.rivals() if launch.choice else [launch.compiled]:
        try:
            (other := Compiled(each.src, gpu, each.options)).source.text()
            if (each is launch.compiled and 2 * needed <= gpu.shared_memory) or not other.misfit:
                return True
        except Exception:
            continue
    return False


class UndefinedLanes(Observer):
    """Puts a value in the lanes that a masked load with no `other` leaves undefined."""

    def __init__(self, value: int, only: Site | None = None) -> None:
        self._value, self._only = value, only
        #: By load, words for the first time that it left lanes undefined.
        self.loads: dict[Site, str] = {}

    def prepare(self, execution: Execution) -> None:
        for site in execution.code.sites:
            if site.kind is Kind.READ and site.element != "ptr" and self._only in (None, site):
                filling = np.array(self._value).astype(dtype_of(site.element))
                execution.counts["fill"][site.number] = filling.view(f"i{filling.itemsize}")

    def progress(self, execution: Execution) -> None:
        programs = execution.counts["undefined"]
        for site in (execution.code.sites[number] for number in programs.nonzero()[0]):
            name = next((repr(each.name) for each in execution.touched(site)), "a pointer")
            what = f"loads from {name} with a mask and no `other`"
            if site not in self.loads:
                self.loads[site] = execution.launch.say(what, site.line, programs[site.number] - 1)


class _ShowingAccesses(Builder):
    def access(
        self, name: str, site: Site, inputs: Sequence[Value | None], numbers: Sequence[int] = ()
    ) -> Value:
        bits = super().access(name, site, inputs, numbers)

        def show(execution: Execution, *arrays: Any) -> None:
            for each in execution.observers:
                if isinstance(each, Unwritten):
                    each.access(execution, site, *arrays)

        self.call(show, [*inputs[:2], None if name == "store" else bits])
        return bits


class Unwritten(Observer):
    """Finds where `value` survives in the storages at the addresses `fresh`, which began as it."""

    def __init__(self, value: int, fresh: Container[int]) -> None:
        self._value, self._fresh = value, fresh
        self._partly_written: list[str] = []
        self._read: list[str] = []

    @property
    def words(self) -> str:
        return next(iter(self._partly_written + self._read), "")

    def _is_fresh(self, buffer: Buffer) -> bool:
        return buffer.tensor.untyped_storage().data_ptr() in self._fresh

    def begin(self, launch: Launch) -> None:
        launch.builder = _ShowingAccesses
        self._stores: dict[Buffer, tuple[tuple[int, ...], Site]] = {}

    def access(self, execution: Execution, site: Site, pointers: Any, mask: Any, bits: Any) -> None:
        lanes = np.ones(pointers.shape, bool) if mask is None else mask
        if bits is not None:
            lanes = lanes & (bits.view(dtype_of(site.element)) == self._value)
        for index in buffers.split(pointers[lanes][:1])[0]:
            buffer = execution.reached[index]
            if bits is None:
                self._stores[buffer] = execution.program, site
            elif not self._read and self._is_fresh(buffer):
                what = f"reads from {buffer.name!r} what nothing has written"
                self._read.append(execution.launch.say(what, site.line, execution.index))

    def end(self, execution: Execution) -> None:
        for buffer, (program, store) in self._stores.items():
            left = buffer.tensor.float() == buffer.tensor.new_tensor(self._value).float()
            if self._is_fresh(buffer) and left.any():
                self._partly_written.append(
                    f"Triton kernel {execution.launch.kernel} leaves {int(left.sum())} of the "
                    f"{buffer.size} elements of {buffer.name!r} unwritten, the first at "
                    f"{left.nonzero()[0].tolist()}. The last store to it is by program "
                    f"{spell_program(program)}, at {store.line}"
                )
