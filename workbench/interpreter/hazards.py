"""What can be read off a kernel's TTIR that matters only on a GPU, or only at size."""

from collections.abc import Sequence
from typing import Any

from workbench.interpreter.ir import Operation
from workbench.interpreter.memory import Buffer

_PASSING = {"tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "arith.select"}
_PASSING |= {"arith.addi", "arith.subi", "arith.muli", "arith.extsi", "arith.divsi", "arith.minsi"}


class Hazards:
    def __init__(self, module: Operation) -> None:
        operations = list(module.inside())
        entry = next(
            each for each in operations if each.name == "tt.func" and "public" in each.text
        )
        #: The values that grow with the program id, and the products of those that may wrap.
        self._growing: set[str] = set()
        self._wrapping: dict[str, Operation] = {}
        #: Those that are small until a stride multiplies them: loop indices, and later axes' ids.
        self._counting: set[str] = set()
        self._constants = {
            n for op in operations if op.name == "arith.constant" for n in op.results
        }
        #: For each pointer, the place among the kernel's arguments of the one that it is from.
        self._origins = {name: index for index, name in enumerate(entry.operands)}
        #: By such a place, a product in 32 bits that goes into its offsets.
        self.narrow: dict[int, Operation] = {}
        self._follow(entry)
        dots = (each for each in operations if each.name == "tt.dot" and "xf32> *" in each.text)
        self.tf32 = next(
            (each for each in dots if each.attribute("inputPrecision") == "tf32"), None
        )
        self.has_dot = any(each.name == "tt.dot" for each in operations)
        carried = (
            t for op in operations if op.name == "scf.for" or "fadd" in op.text for t in op.types
        )
        self.sums_in_half = any(not t.is_pointer and "float16" in t.dtype.name for t in carried)
        ranges = (each for each in operations if each.name == "tt.make_range")
        self.block_sizes = {each.types[0].shape[0] for each in ranges}

    def _follow(self, operation: Operation) -> None:
        name, operands = operation.name, operation.operands
        if name == "scf.for":
            self._growing.discard(operands[0])
            self._growing.update(operands[:1] * (operands[1] in self._growing))
            self._counting.update(operands[:1] * (operands[2] not in self._constants))
            carried = zip(operands[4::2], operands[5::2], strict=True)
            self._origins |= {
                new: self._origins[old] for new, old in carried if old in self._origins
            }
        for block in (block for region in operation.regions for block in region):
            for each in block.operations:
                self._follow(each)
        if len(operation.results) != 1:
            return
        (result,), (kind,) = operation.results, operation.types
        product = next((self._wrapping[each] for each in operands if each in self._wrapping), None)
        self._growing.discard(result)  # A name is used again in another region.
        self._counting.discard(result)
        self._wrapping.pop(result, None)
        counts = name in _PASSING and not self._counting.isdisjoint(operands)
        strides = counts and name == "arith.muli" and self._constants.isdisjoint(operands)
        if kind.is_pointer and operands and operands[0] in self._origins:
            self._origins[result] = self._origins[operands[0]]
            if product:
                self.narrow.setdefault(self._origins[result], product)
        elif name == "tt.get_program_id" and operation.text.split()[0] != "x":
            self._counting.add(result)
        elif (
            name == "tt.get_program_id"
            or strides
            or (name in _PASSING and self._growing & {*operands})
        ):
            self._growing.add(result)
            if name == "arith.muli" and kind.dtype.itemsize == 4:
                product = operation
            self._wrapping |= {result: product} if product else {}
        elif counts:
            self._counting.add(result)

    def wrapping(self, kernel: str, arguments: Sequence[Any]) -> str:
        """Words for the largest of the tensors whose offsets would wrap, if there is any."""
        found = [(getattr(arguments[i], "buffer", None), each) for i, each in self.narrow.items()]
        if not (found := [pair for pair in found if isinstance(pair[0], Buffer) and pair[0].size]):
            return ""
        buffer, product = max(found, key=lambda pair: pair[0].size)  # type: ignore[union-attr]
        assert buffer
        tensor, rows = buffer.tensor, ""
        if tensor.ndim > 1 and tensor.stride(0):
            rows = f", or {-(-(2**31) // tensor.stride(0)):,} rows of {tensor.stride(0)}"
        return (
            f"Triton kernel {kernel} computes offsets into {buffer.name!r} in 32 bits. They wrap "
            f"once it has more than 2**31 = {2**31:,} elements{rows}. Cast the index to "
            f"tl.int64 before {product.line}"
        )
