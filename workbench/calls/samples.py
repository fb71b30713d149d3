"""The runner for an op, and the calls that checks, timings and views start from."""

import importlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.calls.call import Call
from workbench.calls.hosted import HostedRunner
from workbench.calls.native import NativeRunner
from workbench.calls.runner import Runner
from workbench.errors import CallError
from workbench.live.holder import holder_arguments
from workbench.live.op import Op
from workbench.runtime.examples import Example
from workbench.runtime.program import Program
from workbench.schema.arrays import describe

_RUNNERS = {"torch": "TorchRunner", "jax": "JaxRunner"}


def runner_for(op: Op, program: Program, reference: Any, **carried: Any) -> Runner:
    """`carried` is what a runner of the op gave for that before the op was pickled."""
    if not (hosting := program.definition.hosting):
        init = carried["init"] if carried else holder_arguments(op)
        return NativeRunner(op, program, reference, init)
    if (library := hosting.host.name) not in _RUNNERS:
        return HostedRunner(op, program, reference)
    module = importlib.import_module(f"workbench.calls.{library}")
    runner: Runner = getattr(module, _RUNNERS[library])(op, program, reference, **carried)
    return runner


def _require_attrs(who: str, op: Op, attrs: Any) -> dict[str, Any]:
    if attrs is not None and not isinstance(attrs, Mapping):
        raise CallError(f"[{op.name}] {who} got {describe(attrs)} for attrs. Give it a dict.")
    op._program()
    return dict(attrs or {})


def _kept(who: str, op: Op) -> list[Example]:
    if not (examples := op._catalog.examples(op._lineage)):
        raise CallError(f"[{op.name}] has no example for {who}. Pass args, or add op.example(...).")
    return examples


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return tuple(args) if isinstance(args, list | tuple) else (args,)


def sample_examples(who: str, op: Op, args: Any, attrs: Any) -> list[Example]:
    """Return the given call, or else the op's examples with the given attributes."""
    attrs = _require_attrs(who, op, attrs)
    if args is not None:
        return [op._as_example(_as_tuple(args), attrs)]
    return [op._as_example(e._args, e._kwargs | attrs).like(e) for e in _kept(who, op)]


def sample_calls(who: str, runner: Runner, args: Any, attrs: Any) -> list[Call]:
    """Describe the given call, or else the op's examples with the given attributes."""
    attrs = _require_attrs(who, runner.op, attrs)
    if args is None:
        return [described(runner, each, attrs) for each in _kept(who, runner.op)]
    call = runner.read(_as_tuple(args), attrs)
    if label := next((k for k, t in call.tensors.items() if t.device == "meta"), None):
        problem = f"argument {label!r} cannot be used: it is a meta tensor. Convert it."
        raise CallError(f"[{runner.op.name}] {problem}")
    return [
        replace(call, autocast=runner.host.autocast() if isinstance(runner, HostedRunner) else "")
    ]


def described(runner: Runner, example: Example, attrs: Mapping[str, Any] = {}) -> Call:
    call = with_own(runner, runner.read(example._args, example._kwargs | dict(attrs)), example.own)
    return replace(call, autocast=example.autocast, upstream=tuple(example.upstream))


def with_own(runner: Runner, call: Call, own: Mapping[str, Any]) -> Call:
    """Return the call with those arrays in place of its module's parameters and buffers."""
    given = runner.take_apart({k: v for k, v in own.items() if k in call.tensors}).tensors
    old = call.tensors
    pairs = ((a, b) for k, t in given.items() for a, b in zip(old[k].shape, t.shape, strict=False))
    call = replace(call, sizes={before: after for before, after in pairs if before != after})
    return call.with_tensors(
        {
            k: replace(t, role=old[k].role, requires_grad=old[k].requires_grad)
            for k, t in given.items()
        }
    )
