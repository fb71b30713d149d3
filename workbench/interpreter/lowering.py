"""Lowering a kernel's functions, branches and loops. Every call is inlined."""

import dataclasses
import functools
import graphlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.errors import UnsupportedError
from workbench.interpreter import accesses, arithmetic, casts, frontend, reductions, shapes
from workbench.interpreter.accesses import Tile
from workbench.interpreter.building import Builder
from workbench.interpreter.ir import Block, Operation, Type
from workbench.interpreter.registers import Label, Value, dtype_of, is_float

#: By name, each `Value` or `Tile` of the function that is being lowered.
Scope = dict[str, Any]
_IDLE = (
    "gpu.barrier",
    "ttg.barrier",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
)


def _print(b: Builder, op: Operation, *values: Value) -> tuple[()]:
    prefix, signs = op.attributes["prefix"], op.attributes["isSigned"]
    if prefix.startswith(frontend.VARIABLE):
        b.variable_assigned(op, *values)
        return ()
    values = tuple(
        casts.to_bits(b, x) if x.element == "ptr" or op.attributes["hex"] else x for x in values
    )

    def show(execution: Any, *arrays: Any) -> None:
        pairs = zip(arrays, signs, strict=True)
        shown = [
            x.view(f"u{x.itemsize}") if x.dtype.kind == "i" and not sign else x for x, sign in pairs
        ]
        if op.attributes["hex"]:
            shown = [" ".join(hex(n % 256**x.itemsize) for n in x.ravel().tolist()) for x in shown]
        print(f"pid {execution.program}{prefix}" + " ".join(map(str, shown)))

    b.call(show, values)
    return ()


def _place_in_grid(b: Builder, op: Operation) -> Value:
    is_size = op.name == "tt.get_num_programs"
    out = b.new((), op.types[0].element, shared=is_size and b.shares)
    b.emit("grid_size" if is_size else "program_id", out, numbers=[op.attributes["axis"]])
    return out


def _poison(b: Builder, op: Operation) -> Value | Tile:
    shape, element, pointee = op.types[0]
    if element in ("block", "descriptor"):
        return Tile.of(b, op.types[0], b.constant(0, "ptr"), [], b.constant(0, "i1"))
    return b.constant(0, element, shape)._replace(pointee=pointee)


def _require(b: Builder, op: Operation, holds: Value) -> tuple[()]:
    if op.name == "tt.assert":
        b.require(holds, f"fails an assertion ({op.attributes['message']})", AssertionError)
    else:
        b.require(holds, "has a tl.assume that is false")
    return ()


_LOWERINGS: dict[str, Any] = {
    **arithmetic.LOWERINGS,
    **shapes.LOWERINGS,
    **accesses.LOWERINGS,
    **dict.fromkeys(_IDLE, lambda *_: ()),
    "tt.get_program_id": _place_in_grid,
    "tt.get_num_programs": _place_in_grid,
    "tt.assert": _require,
    "llvm.intr.assume": _require,
    "tt.print": _print,
    "ub.poison": _poison,
}


def _flat(values: Sequence[Any]) -> list[Value]:
    parts = ([x.base, x.pads_with_nan, *x.numbers] if isinstance(x, Tile) else [x] for x in values)
    return [each for part in parts for each in part]


def _nested(like: Sequence[Any], flat: Sequence[Value]) -> list[Any]:
    rest = iter(flat)
    return [
        Tile(x.type, next(rest), next(rest), tuple(next(rest) for _ in x.numbers))
        if isinstance(x, Tile)
        else next(rest)
        for x in like
    ]


def _reachable(blocks: list[Block]) -> list[Block]:
    """Return the blocks that can run, each after all that can come before it."""
    if len(blocks) == 1:
        return blocks
    by_label, found, order = (
        {b.label: b for b in blocks},
        [blocks[0].label],
        graphlib.TopologicalSorter[str](),
    )
    for label in found:  # It grows.
        order.add(label)
        for successor in by_label[label].operations[-1].successors:
            order.add(successor, label)
            found += [] if successor in found else [successor]
    return [by_label[label] for label in order.static_order()]


class Lowering:
    def __init__(self, functions: Mapping[str, Operation], b: Builder) -> None:
        self._functions, self.b = functions, b

    def kernel(self) -> None:
        """Lower the whole kernel.

        Its arguments are numbered in order. A descriptor takes two: its base and its padding.
        """
        b, (function, *_) = self.b, self._functions.values()
        entry, count, b.line = function.regions[0][0], 0, function.line
        arguments: list[Any] = []
        for kind in entry.types:
            parts = (
                [Type((), "ptr"), Type((), "i1")]
                if kind.element == "descriptor"
                else [b.widened(kind)]
            )
            arguments.append([self._argument(count + n, each) for n, each in enumerate(parts)])
            count += len(parts)
        values = [each[0] for each in arguments]
        for index, kind in enumerate(entry.types):
            if kind.element == "descriptor":  # Its sizes and strides are the arguments after it.
                numbers = values[index + 1 : index + 1 + 2 * len(kind.shape)]
                values[index] = Tile.of(b, kind, values[index], numbers, arguments[index][1])
                accesses.require_aligned(b, values[index])
        self._region(function.regions[0], values, {})

    def _argument(self, number: int, kind: Type) -> Value:
        bits = 8 * dtype_of(kind.element).itemsize
        own = f"i{bits}" if is_float(kind.element) else kind.element
        value = self.b.new((), own, kind.pointee, shared=self.b.shares)
        self.b.emit("argument", value, numbers=[number])
        return casts.from_bits(self.b, value, kind.element) if own != kind.element else value

    def _variables(self, like: Sequence[Any]) -> list[Any]:
        return _nested(like, list(map(self.b.variable, _flat(like))))

    def _assign(self, variables: list[Any] | None, values: Sequence[Any]) -> list[Any]:
        """Return the variables, which are made if there are none yet."""
        variables = self._variables(values) if variables is None else variables
        self.b.assign(_flat(variables), _flat(values))
        return variables

    def _region(self, blocks: list[Block], arguments: Sequence[Any], scope: Scope) -> list[Any]:
        """Return what it yields or returns."""
        b, order = self.b, _reachable(blocks)
        if len(order) == 1:
            return self._block(order[0], arguments, scope)
        labels, end = {each.label: Label() for each in order}, Label()
        given: dict[str, Any] = {order[0].label: arguments}
        for block in order:
            b.place(labels[block.label])
            values, last = self._block(block, given[block.label], scope), block.operations[-1]
            exits = [(each, values) for each in last.successors or ["end"]]
            if last.name == "cf.cond_br":
                count = 1 + last.attributes["operandSegmentSizes"][1]
                exits = [(exits[0][0], values[1:count]), (exits[1][0], values[count:])]
                b.emit("jump_unless", None, values[:1], [otherwise := Label()], b.site())
            for index, (label, passed) in enumerate(exits):
                if index:
                    b.place(otherwise)
                given[label] = self._assign(given.get(label), passed)
                b.emit("jump", None, numbers=[labels.get(label, end)])
        b.place(end)
        return list(given.get("end", ()))

    def _block(self, block: Block, arguments: Sequence[Any], scope: Scope) -> list[Any]:
        """Return the operands of its last operation, which the builder is left at."""
        b, outer = self.b, self.b.line
        scope.update(zip(block.arguments, arguments, strict=True))
        for op in block.operations:
            operands, is_last = [scope[name] for name in op.operands], op is block.operations[-1]
            if (types := tuple(map(b.widened, op.types))) != op.types:
                op = dataclasses.replace(op, types=types)
            b.operation, b.line = op, op.line if op.line.file else outer
            if is_last:
                return operands
            line, results = b.line, self._operation(op, operands, scope)
            b.operation, b.line = op, line
            scope.update(zip(op.results, results, strict=False))
            self._check_hint(op, results)
            b.lowered(op, results)
        return []

    def _operation(self, op: Operation, operands: list[Any], scope: Scope) -> Sequence[Any]:
        if op.name == "tt.call":
            return self._region(self._functions[op.attributes["callee"]].regions[0], operands, {})
        if op.regions and (control := getattr(self, f"_{op.name.partition('.')[2]}", None)):
            return control(op, operands, scope)  # type: ignore[no-any-return]
        results = _LOWERINGS[op.name](self.b, op, *operands) if op.name in _LOWERINGS else None
        if results is not None:
            return [results] if isinstance(results, Value | Tile) else results
        what = "inline assembly" if "asm" in op.name else op.attributes.get("symbol", op.name)
        words = f"uses {what}, which cannot run without a GPU"
        self.b.require(self.b.constant(0, "i1"), words, UnsupportedError)
        return [self.b.constant(0, kind.element, kind.shape) for kind in op.types]

    def _check_hint(self, op: Operation, results: Sequence[Any]) -> None:
        factors = op.attributes.get("tt.divisibility", 1)
        factor = min(factors) if isinstance(factors, tuple) else factors
        if factor > 1 and len(results) == 1 and isinstance(results[0], Value):
            words = f"has a value that is no multiple of {factor}, as tl.multiple_of claims"
            if not is_float(results[0].element):
                accesses.require_multiple(self.b, results[0], factor, words)

    # Operations with regions, by their own names

    def _if(self, op: Operation, operands: list[Any], scope: Scope) -> list[Any]:
        b, otherwise, end = self.b, Label(), Label()
        b.emit("jump_unless", None, operands, [otherwise], b.site())
        results = self._assign(None, self._region(op.regions[0], [], scope))
        b.emit("jump", None, numbers=[end])
        b.place(otherwise)
        self._assign(results, self._region(op.regions[1], [], scope))
        b.place(end)
        return results

    def _for(self, op: Operation, operands: list[Any], scope: Scope) -> list[Any]:
        b, head, end, signed = self.b, Label(), Label(), "unsignedCmp" not in op.attributes
        bounds = [casts.convert(b, each, "i64", signed=signed) for each in operands[:3]]
        site = b.site(words="loops with a step that is only known at run time and is not positive")
        count, step = b.turns(bounds, site)
        index, *carried = self._assign(None, [operands[0], *operands[3:]])
        step = casts.convert(b, step, index.element)
        b.place(head)
        b.emit("count_down", count, numbers=[end])
        yielded = self._region(op.regions[0], [index, *carried], scope)
        self._assign([index, *carried], [b.map("add", index, step), *yielded])
        b.emit("jump", None, numbers=[head])
        b.place(end)
        return carried

    def _while(self, op: Operation, operands: list[Any], scope: Scope) -> list[Any]:
        b, carried, end, site = self.b, self._assign(None, operands), Label(), self.b.site()
        head = b.place(Label())
        holds, *results = self._region(op.regions[0], carried, scope)
        b.emit("jump_unless", None, [holds], [end], site)
        self._assign(carried, self._region(op.regions[1], results, scope))
        polls = any(
            "atomic" in each.name or each.attributes.get("isVolatile") for each in self._within(op)
        )
        b.emit("poll", None, _flat(carried), [polls, *accesses.sizes_of(_flat(carried))], site)
        b.emit("jump", None, numbers=[head])
        b.place(end)
        return results

    def _within(self, op: Operation) -> Iterator[Operation]:
        """Yield the operations that can run inside it, also in the functions that it calls."""
        for block in (block for region in op.regions for block in _reachable(region)):
            for each in block.operations:
                is_call = each.name == "tt.call"
                yield from () if is_call or each.name.endswith("return") else (each,)
                yield from self._within(
                    self._functions[each.attributes["callee"]] if is_call else each
                )

    def _combine(self, op: Operation, scope: Scope, values: Sequence[Value]) -> list[Value]:
        """Apply a region of scalars to all lanes at once, if it only computes."""
        region = functools.partial(self._region, op.regions[0], scope=scope)
        inside, pack = list(self._within(op)), op.attributes.get("pack", 1)
        is_plain = all(
            each.name in arithmetic.LOWERINGS or each.name == "tt.assert" for each in inside
        )
        if pack > 1 or not is_plain or any(kind.shape for each in inside for kind in each.types):
            return reductions.lane_by_lane(self.b, values, region, pack)
        return [self.b.broadcast(each, values[0].shape) for each in region(values)]

    def _reduce(self, op: Operation, operands: list[Any], scope: Scope) -> list[Value]:
        only, *others = [*self._within(op)] or [op]
        is_fold = not others and len(operands) == 1 and len({*only.operands}) == 2
        fold = reductions.FOLDS.get(only.name, "") if is_fold else ""
        combine = functools.partial(self._combine, op, scope)
        return reductions.reduce(self.b, operands, op.attributes["axis"], combine, fold)

    def _scan(self, op: Operation, operands: list[Any], scope: Scope) -> list[Value]:
        combine, axis = functools.partial(self._combine, op, scope), op.attributes["axis"]
        return reductions.scan(self.b, operands, axis, combine, reverse=op.attributes["reverse"])

    def _map_elementwise(self, op: Operation, operands: list[Any], scope: Scope) -> list[Value]:
        return self._combine(op, scope, operands)
