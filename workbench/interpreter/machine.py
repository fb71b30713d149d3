"""Running TTIR, one program at a time."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter import arithmetic
from workbench.interpreter.arithmetic import as_unsigned
from workbench.interpreter.ir import Block, Operation, values_in
from workbench.interpreter.memory import Memory, Pointer

#: The values by name, and under `_LAUNCH` the launch's memory.
Scope = dict[str, Any]
Step = Callable[[Scope], Any]
_LAUNCH = ""
_ENDS = {"scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return"}
_ENDS |= {"tt.map_elementwise.return"}
_IGNORED = ("gpu.barrier", "ttg.barrier", "llvm.intr.assume")
_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "fadd": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": as_unsigned(np.maximum),
    "umin": as_unsigned(np.minimum),
    "exch": lambda _, new: new,
}


class Descriptor(NamedTuple):
    base: Pointer
    shape: Sequence[Any]
    strides: Sequence[Any]
    padding: float


class Machine:
    """A module, as Python functions."""

    def __init__(
        self, module: Operation, after: Callable[[Operation, Any], None] | None = None
    ) -> None:
        """`after` is given each operation that computes one value, with that value."""
        self._after = after
        self._used = {name for each in module.inside() for name in each.operands}
        definitions = module.regions[0][0].operations
        self._functions = {each.text.split("@")[1].split("(")[0]: each for each in definitions}
        self._entry = self._function(next(each for each in definitions if "public" in each.text))

    def run(self, memory: Memory, arguments: Sequence[Any]) -> None:
        with np.errstate(all="ignore"):
            for program in memory.programs():
                memory.begin_program(program)
                self._entry({_LAUNCH: memory}, arguments)

    def _function(self, definition: Operation) -> Callable[[Scope, Sequence[Any]], Any]:
        body = self._region(definition.regions[0], definition.operands)
        return lambda scope, arguments: body({_LAUNCH: scope[_LAUNCH]}, arguments)

    def _region(
        self, blocks: list[Block], names: Sequence[str] = ()
    ) -> Callable[[Scope, Sequence[Any]], list[Any]]:
        """It takes the first block's arguments, and returns what the last one gives."""
        table = {}
        for block in blocks:
            operations = block.operations
            ends = operations and (operations[-1].name in _ENDS or operations[-1].name[:3] == "cf.")
            end = operations[-1] if ends else Operation("scf.yield", [], "", [])
            jumps = re.findall(r"(\^\w+)(\([^)]*\))?", end.text)
            steps = [self._step(each) for each in operations if each is not end]
            exits = [(label, values_in(passed)) for label, passed in jumps]
            table[block.label] = block.arguments or names, steps, end, exits

        def run(scope: Scope, values: Sequence[Any]) -> list[Any]:
            label = blocks[0].label
            while True:
                arguments, steps, end, exits = table[label]
                scope.update(zip(arguments, values, strict=False))
                for step in steps:
                    step(scope)
                if not exits:
                    return [scope[name] for name in end.operands]
                is_taken = len(exits) == 1 or bool(scope[end.operands[0]])
                scope[_LAUNCH].decide(end, is_taken)
                label, passed = exits[not is_taken]
                values = [scope[name] for name in passed]

        return run

    def _step(self, operation: Operation) -> Step:
        operands, results = operation.operands, operation.results
        if operation.regions or operation.name == "tt.call":
            control = self._control(operation)
            return lambda scope: scope.update(zip(results, control(scope), strict=True))
        if function := self._of_launch(operation):
            operands = [_LAUNCH, *operands]
        elif not (function := _on_pointers(operation) or arithmetic.function_of(operation)):
            return functools.partial(_refuse, operation)
        if len(results) > 1:
            return lambda s: s.update(zip(results, function(*map(s.get, operands)), strict=True))
        result = results[0] if results else "%"
        if after := self._after:
            return lambda s: after(operation, _set(s, result, function(*map(s.get, operands))))
        if len(operands) == 2:  # Most are, and this is the hottest path.
            first, second = operands
            return lambda s: s.__setitem__(result, function(s[first], s[second]))
        return lambda s: s.__setitem__(result, function(*map(s.get, operands)))

    def _control(self, operation: Operation) -> Step:
        names = operation.operands
        if operation.name == "tt.call":
            callee = self._function(self._functions[operation.text.split("@")[1].split("(")[0]])
            return lambda scope: callee(scope, [scope[name] for name in names])
        if operation.name == "scf.if":
            branches = [self._region(each) for each in (*operation.regions, [Block()])]

            def branch(scope: Scope) -> list[Any]:
                scope[_LAUNCH].decide(operation, bool(scope[names[0]]))
                return branches[not scope[names[0]]](scope, ())

            return branch
        if operation.name == "scf.for":
            body = self._region(operation.regions[0], [names[0], *names[4::2]])

            def for_loop(scope: Scope) -> list[Any]:
                carried, kind = [scope[name] for name in names[5::2]], scope[names[1]].dtype.type
                indices = range(*(int(scope[name]) for name in names[1:4]))
                for index in scope[_LAUNCH].turns(operation, indices):
                    carried = body(scope, [kind(index), *carried])
                return carried

            return for_loop
        if operation.name == "scf.while":
            test, step = (
                self._region(operation.regions[0], names[::2]),
                self._region(operation.regions[1]),
            )

            def while_loop(scope: Scope) -> list[Any]:
                again, *carried = test(scope, [scope[name] for name in names[1::2]])
                while again:
                    scope[_LAUNCH].decide(operation, 1)
                    again, *carried = test(scope, step(scope, carried))
                return carried

            return while_loop
        (blocks,) = operation.regions
        steps = blocks[0].operations
        branches_inside = blocks[1:] or any(op.regions or op.name == "tt.call" for op in steps)
        if operation.name not in ("tt.reduce", "tt.scan", "tt.map_elementwise"):
            return functools.partial(_refuse, operation)
        region = self._region(blocks)
        is_plain = len(steps) == 2 and {*steps[0].operands} == {*blocks[0].arguments}
        whole = is_plain and steps[0].name.startswith("arith.") and arithmetic.function_of(steps[0])
        if (
            operation.name == "tt.reduce"
            and isinstance(whole, np.ufunc)
            and steps[0].types[0].dtype.itemsize > 2
        ):
            axis = int(operation.attribute("axis"))
            return lambda scope: [whole.reduce(lanes := scope[names[0]], axis, lanes.dtype)]

        def over_lanes(scope: Scope) -> list[Any]:
            def combine(*lanes: Any) -> list[Any]:
                if not branches_inside:
                    return np.broadcast_arrays(*region(scope, lanes), lanes[0])[:-1]  # type: ignore[return-value]
                found = [region(scope, each) for each in zip(*map(np.ravel, lanes), strict=True)]
                return [np.reshape(each, lanes[0].shape) for each in zip(*found, strict=True)]

            given = [scope[name] for name in names]
            if operation.name == "tt.map_elementwise":
                return combine(*given)
            axis = int(operation.attribute("axis"))
            rows = [np.moveaxis(each, axis, 0) if axis else each for each in given]
            if operation.name == "tt.reduce":
                return _reduced(combine, rows)
            step = -1 if operation.attribute("reverse") == "true" else 1
            scanned = _scanned(combine, [each[::step] for each in rows])
            return [np.moveaxis(each[::step], 0, axis) for each in scanned]

        return over_lanes

    def _of_launch(self, operation: Operation) -> Callable[..., Any] | None:
        """For one that takes the memory first."""
        word = [*operation.text.split(), ""][0].rstrip(",")
        is_used = not self._used.isdisjoint(operation.results)
        match operation.name:
            case "tt.get_program_id":
                integer, axis = operation.types[0].dtype.type, "xyz".index(word)
                return lambda at: integer((*at.launch.program, 0, 0)[axis])
            case "tt.get_num_programs":
                integer, axis = operation.types[0].dtype.type, "xyz".index(word)
                return lambda at: integer((*at.launch.grid, 1, 1)[axis])
            case "tt.load" if operation.types[0].is_pointer:
                return lambda at, *given: Pointer(at.load(operation, *given), None)
            case "tt.load":
                return lambda at, *given: at.load(operation, *given)
            case "tt.store":
                return lambda at, *given: at.store(operation, *given)
            case "tt.atomic_rmw":
                return lambda at, pointer, value, mask=None: at.atomic(
                    operation, _ATOMICS[word], pointer, [value], mask, is_used
                )
            case "tt.atomic_cas":
                return lambda at, pointer, *values: at.atomic(
                    operation, _swapped, pointer, values, None, is_used
                )
            case "tt.descriptor_load" | "tt.descriptor_store" | "tt.descriptor_reduce":
                return functools.partial(_by_descriptor, operation, word)
            case "tt.print":
                return functools.partial(_print, operation)
            case "tt.assert":
                return functools.partial(_assert, operation)
        return (lambda *_: None) if operation.name in _IGNORED else None


def _set(scope: Scope, name: str, value: Any) -> Any:
    scope[name] = value
    return value


def _swapped(old: Any, expected: Any, new: Any) -> Any:
    return np.where(old == expected, new, old)


def _refuse(operation: Operation, scope: Scope) -> None:
    what = operation.attribute("symbol") or operation.name
    what = "inline assembly" if "inline_asm" in what else what
    words = scope[_LAUNCH].launch.say(f"uses {what}, which cannot run without a GPU", operation)
    raise UnsupportedError(words)


def _print(operation: Operation, memory: Memory, *values: Any) -> None:
    shown = (each.addresses if isinstance(each, Pointer) else each for each in values)
    print(f"pid {memory.launch.program}{operation.text.split(chr(34))[1]}", *shown, sep="")


def _assert(operation: Operation, memory: Memory, holds: Any) -> None:
    if not holds.all():
        message = operation.text.split('"')[1]
        raise AssertionError(memory.launch.say(f"fails an assertion ({message})", operation))


def _reduced(combine: Callable[..., list[Any]], rows: list[Any]) -> list[Any]:
    """In pairs, as on a GPU. Their number is a power of two."""
    while len(rows[0]) > 1:
        rows = combine(*(each[::2] for each in rows), *(each[1::2] for each in rows))
    return [each[0] for each in rows]


def _scanned(combine: Callable[..., list[Any]], rows: list[Any]) -> list[Any]:
    reach = 1
    while reach < len(rows[0]):
        later = combine(*(each[:-reach] for each in rows), *(each[reach:] for each in rows))
        rows = [np.concatenate([a[:reach], b]) for a, b in zip(rows, later, strict=True)]
        reach *= 2
    return rows


def _on_pointers(operation: Operation) -> Callable[..., Any] | None:
    name, kind = operation.name, operation.types[0] if operation.types else None
    if name == "tt.ptr_to_int":
        return lambda pointer: pointer.addresses
    if name == "tt.make_tensor_descriptor":
        padding = np.nan if re.search("nan|padding = 2", operation.text) else 0
        return lambda base, *n: Descriptor(base, n[: len(n) // 2], n[len(n) // 2 :], padding)
    if not (kind and kind.is_pointer):
        return None
    size = np.int64(kind.dtype.itemsize)
    match name:
        case "tt.addptr":
            return lambda p, offsets: Pointer(p.addresses + offsets * size, p.buffer)
        case "tt.int_to_ptr":
            return lambda addresses: Pointer(addresses, None)
        case "tt.bitcast":
            return lambda pointer: pointer
        case "ub.poison":
            return lambda: Pointer(np.zeros(kind.shape, np.int64), None)
        case "arith.select":
            return _selected
    move = arithmetic.function_of(operation)
    return move and (lambda *ps: Pointer(move(*(p.addresses for p in ps)), ps[0].buffer))


def _selected(condition: Any, a: Pointer, b: Pointer) -> Pointer:
    if not np.ndim(condition):
        return a if condition else b
    return Pointer(
        np.where(condition, a.addresses, b.addresses), a.buffer if a.buffer is b.buffer else None
    )


def _by_descriptor(
    operation: Operation, word: str, memory: Memory, tensor: Descriptor, *rest: Any
) -> Any:
    """It masks what is outside its shape."""
    loads = operation.name == "tt.descriptor_load"
    shape, dtype = operation.types[0][:2] if loads else (rest[-1].shape, rest[-1].dtype)
    block = (1,) * (len(tensor.shape) - len(shape)) + shape
    addresses, mask = np.full(block, tensor.base.addresses), np.full(block, True)
    for along, start, size, stride in zip(
        np.indices(block, sparse=True), rest, tensor.shape, tensor.strides, strict=False
    ):
        addresses = addresses + (along + start) * stride * dtype.itemsize
        mask = mask & (along + start >= 0) & (along + start < size)
    pointer, mask = Pointer(addresses.reshape(shape), tensor.base.buffer), mask.reshape(shape)
    if loads:
        return memory.load(operation, pointer, mask, np.full(shape, tensor.padding).astype(dtype))
    if operation.name == "tt.descriptor_store":
        return memory.store(operation, pointer, rest[-1], mask)
    return memory.atomic(operation, _ATOMICS[word], pointer, rest[-1:], mask, False)
