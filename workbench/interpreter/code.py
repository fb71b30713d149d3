"""A kernel as the native executor runs it, and what its instructions show without being run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from workbench import _native
from workbench.interpreter import registers
from workbench.interpreter.accesses import Update
from workbench.interpreter.building import Builder
from workbench.interpreter.ir import Line, Operation
from workbench.interpreter.lowering import Lowering
from workbench.interpreter.registers import Instruction, Kind, Label, Register, Value

#: Among the numbers of arguments, it stands for any memory, as reached through an address.
ANYWHERE = -1
# Places among an atomic's numbers.
_ACQUIRES, _IS_WIDE, _DECIDES = 2, 4, 5


class Code:
    def __init__(self, functions: Mapping[str, Operation], builder: Builder) -> None:
        Lowering(functions, builder).kernel()
        end = Instruction("end", None, (), 0, (), None, Line())
        instructions, start = [*builder.shared, end, *builder.body, end], len(builder.shared) + 1
        self.sites = builder.sites
        self._makers: defaultdict[Register, list[Instruction]] = defaultdict(list)
        for each in instructions:
            if each.out:
                self._makers[each.out.register].append(each)
        accesses = [each for each in instructions if each.site and each.site.kind and each.inputs]
        #: The numbers of the arguments that it may write through, and may acquire from.
        self.written = self._arguments(e for e in accesses if e.site and e.site.kind != Kind.READ)
        self.polled = self._arguments(self._acquiring(instructions, accesses))
        sizes = (registers.dtype_of(each.element).itemsize for each in self.sites if each.kind)
        is_cast = any(
            op.name in ("tt.bitcast", "tt.int_to_ptr") and op.types[0].element == "ptr"
            for f in functions.values()
            for op in f.inside()
        )
        #: The fewest bytes of an access that may not have the size of its tensor's elements.
        self.narrowest = min(sizes, default=8) if is_cast else 8
        made = (each.line for each in self.sites if each.name == "tt.make_tensor_descriptor")
        #: The line at which it makes a descriptor, if it does.
        self.descriptor = next(made, None)
        ranges = (
            op for each in functions.values() for op in each.inside() if op.name == "tt.make_range"
        )
        #: The lengths of its `tl.arange`s.
        self.blocks = {each.types[0].shape[0] for each in ranges}
        self.calls = [each for each in instructions if each.function]
        self.native = _assemble(instructions, start, self.calls)
        self._makers.clear()

    def _behind(
        self,
        values: Iterable[Value | None],
        inputs: Callable[[Instruction], Sequence[Value | None]],
    ) -> list[Instruction]:
        """Return the instructions that those values come from, by way of those inputs."""
        queue = [each.register for each in values if each]
        seen, found = set(queue), []
        for register in queue:  # It grows.
            found += self._makers[register]
            new = {x.register for each in self._makers[register] for x in inputs(each) if x} - seen
            queue += new
            seen |= new
        return found

    def _arguments(self, accesses: Iterable[Instruction]) -> set[int]:
        def pointers(each: Instruction) -> list[Value]:
            return [x for x in each.inputs if x and x.element == "ptr"]

        behind = self._behind((each.inputs[0] for each in accesses), pointers)
        sources = (each for each in behind if each.name in ("argument", "pointers"))
        return {each.numbers[0] if each.numbers else ANYWHERE for each in sources}  # type: ignore[misc]

    def _acquiring(
        self, instructions: list[Instruction], accesses: list[Instruction]
    ) -> list[Instruction]:
        """Mark the atomics whose results decide a branch, a loop, an address or a mask."""
        atomics = [each for each in accesses if each.name.startswith("atomic")]
        if not atomics:
            return []
        choices = [e.inputs for e in instructions if e.name in ("jump_unless", "turns")]
        choices += [each.inputs[:2] for each in accesses]
        deciding = set(
            self._behind((x for each in choices for x in each), lambda each: each.inputs)
        )
        for each in atomics:
            each.numbers = [*each.numbers[:_DECIDES], each in deciding]
        volatile = (e for e in accesses if e.name.startswith("load") and e.numbers[0])
        if deciding.isdisjoint([*atomics, *volatile]):
            return []
        wide = (
            each for each in atomics if each.numbers[_IS_WIDE] and each.numbers[0] != Update.STORE
        )
        return [each for each in wide if each.numbers[_ACQUIRES]]


def _assemble(instructions: list[Instruction], start: int, calls: list[Instruction]) -> Any:
    for label in {n for each in instructions for n in each.numbers if isinstance(n, Label)}:
        label.position += start
    for index, each in enumerate(calls):
        each.numbers = [index, *each.numbers[1:]]
    size, written = registers.allocate(instructions, start), []
    for each in instructions:
        offsets = [x.register.offset if x else -1 for x in (each.out, *each.inputs)]
        numbers = [
            n.position if isinstance(n, Label) else n.offset if isinstance(n, Register) else int(n)
            for n in each.numbers
        ]
        site = each.site.number if each.site else -1
        written.append((each.name, each.lanes, site, [*offsets, -1, -1, -1, -1][:5], numbers))
    return _native.KernelCode(written, start, size)
