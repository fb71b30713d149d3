"""Liger's installed kernels, each with one small change made by machine.

Arguments: how many mutants that change a result to check, and the seed that picks them.
"""

import ast
import copy
import inspect
import itertools
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import workbench as wb
from accuracy import faults, liger

MODULES = ["softmax", "rms_norm", "layer_norm", "swiglu", "geglu", "rope", "cross_entropy"]
MODULES += ["relu_squared", "group_norm", "fused_add_rms_norm", "poly_norm", "kl_div", "sparsemax"]
#: What the examples' sizes become in the plain calls that tell whether a mutant changes a result.
SIZES: list[dict[int, int]] = [{}, {40: 64, 8: 16, 5: 16}, {40: 1500, 8: 12, 5: 1}, {40: 3}]
STYLES = [(torch.float32, 1), (torch.bfloat16, 1), (torch.float16, 1), (torch.float16, 100)]


class Mutant(NamedTuple):
    op: str
    kind: str
    old: ast.AST
    new: ast.AST
    tree: ast.Module

    def source(self) -> str:
        return ast.unparse(copy.deepcopy(self.tree, {id(self.old): self.new}))

    def __str__(self) -> str:
        old, new = (ast.unparse(each)[-60:] for each in (self.old, self.new))
        return f"{self.op.partition('.')[0]}:{self.old.lineno}, {self.kind}: {old} -> {new}"  # type: ignore[attr-defined]


def _changes(kernel: ast.FunctionDef) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    strides = [each.arg for each in kernel.args.args if "stride" in each.arg]
    calls = [each for each in ast.walk(kernel) if isinstance(each, ast.Call)]
    for call in calls:
        if "mask" in (each.arg for each in call.keywords):
            kept = [each for each in call.keywords if each.arg not in ("mask", "other")]
            yield "drop a mask", call, ast.Call(call.func, call.args, kept)
        for other in (each.value for each in call.keywords if each.arg == "other"):
            yield "change other", other, ast.Constant(float("inf" not in ast.unparse(other)))
        if ast.unparse(call).endswith((".to(tl.float32)", ".cast(tl.float32)")):
            yield "drop an upcast", call, call.func.value  # type: ignore[attr-defined]
    for node in ast.walk(kernel):
        match node:
            case ast.Compare(left, [ast.Lt()], [bound]):
                for step in (ast.Add(), ast.Sub()):
                    moved = ast.BinOp(bound, step, ast.Constant(1))
                    yield "move a bound", node, ast.Compare(left, [ast.Lt()], [moved])
            case ast.Name(name, ast.Load()) if name in strides and strides[1:]:
                yield "swap strides", node, ast.Name(strides[strides.index(name) - 1])
            case ast.BinOp(left, ast.Add() | ast.Sub()) if "backward" in kernel.name:
                if not any(word in ast.unparse(node) for word in ("ptr", "offs", "stride")):
                    yield "drop a term", node, left


def mutants_of(op: str) -> Iterator[Mutant]:
    tree = ast.parse(inspect.getsource(sys.modules[liger.target(op).__module__]))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and "@triton.jit" in ast.unparse(node):
            yield from (Mutant(op, *change, tree) for change in _changes(node))


def _results(op: Any, example: tuple[Any, ...], sizes: dict[int, int], style: Any) -> Any:
    """Return the outputs and gradients of a plain call, or None if it raises."""

    def varied(x: Any) -> Any:
        if not torch.is_tensor(x):
            return x
        for axis, n in enumerate(x.shape):
            x = x.index_select(axis, torch.arange(sizes.get(n, n)) % n)
        return (x * style[1]).to(style[0]).requires_grad_() if x.is_floating_point() else x

    torch.manual_seed(0)
    leaves = list(map(varied, example))
    try:
        made = op(*(x.clone() if torch.is_tensor(x) else x for x in leaves))
        outputs = [y for y in (made if isinstance(made, tuple) else [made]) if y is not None]
        kept = [y.detach().clone() for y in outputs]
        torch.autograd.backward(outputs, [torch.randn(y.shape).to(y.dtype) for y in outputs])
    except Exception:
        return None
    return kept + [x.grad for x in leaves if getattr(x, "grad", None) is not None]


def changes_a_result(name: str, mutant: Any) -> bool:
    """True if some plain call raises, or moves an array by over four steps of its largest value."""
    with wb.Workbench():
        ops = wb.from_torch(liger.target(name), name="a"), wb.from_torch(mutant, name="b")
        for sizes, style in itertools.product(SIZES, STYLES):
            want, got = (_results(each, liger.OPS[name][0], sizes, style) for each in ops)
            if want is None or not all(each.isfinite().all() for each in want):
                continue
            step = max(4 * torch.finfo(style[0]).eps, 1e-4)
            if got is None or not all(
                (a.double() - b.double()).abs().max() <= step * b.abs().max().double()
                for a, b in zip(got, want, strict=True)
            ):
                return True
    return False


def main(count: int = 60, seed: int = 0) -> None:
    every = [each for module in MODULES for each in mutants_of(liger.find([module])[0])]
    random.Random(seed).shuffle(every)
    tally = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for mutant in every:
            faulty = faults.load(mutant.op, mutant.source(), folder)
            if not changes_a_result(mutant.op, faulty):
                tally["unchanged"] += 1
                continue
            found = faults.caught_by(mutant.op, faulty, liger.target(mutant.op))
            tally["caught" if found else "missed"] += 1
            print(f"{mutant}\n    {found or 'MISSED'}", flush=True)
            if tally["caught"] + tally["missed"] == count:
                break
    print(f"Of {len(every)} mutants: {dict(tally)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
