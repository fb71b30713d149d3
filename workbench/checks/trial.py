"""The runs of one case in the worker. Each is made once, and all the judges share it."""

import contextlib
import enum
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench import _native
from workbench.calls import numbers
from workbench.calls.call import Call, Tensor
from workbench.calls.runner import REFERENCE, Arrays, Live
from workbench.checks.findings import Reach, Scales
from workbench.checks.refusals import Kind, Raised, TooCostly, classify
from workbench.checks.subject import Subject
from workbench.checks.tracing import Tracer
from workbench.interpreter.observers import Observer, observing
from workbench.runtime import isolation
from workbench.schema.dtypes import Array, as_dtype, is_inexact

#: By what a message calls it, each output, mutated input and gradient.
Results = Mapping[str, Array]
#: The work of a run, of each element that goes in or comes out, and of each byte that NumPy takes.
_RUN, _ELEMENT, _BYTE = 200, 0.03, 0.001
#: The names of the steps that users' code takes in a worker.
OP, BACKWARD, CHECKER = "op", "backward", "checker"
#: In place of the first two, on a case that the op may not be meant for.
STRAY = "stray"


class Fence(enum.IntEnum):
    """Where each new array touches a page that cannot be accessed."""

    NONE = 0
    AFTER = 1
    BEFORE = 2


def gradient_of(label: str) -> str:
    return f"the gradient of {label!r}"


def is_gradient(name: str) -> bool:
    return name.startswith("the gradient")


@dataclass
class Run:
    """What one call gave, copied to the host."""

    #: By label. An output is None if it is, or if a reference does not cover it.
    outputs: dict[str, Array | None] = field(default_factory=dict)
    mutated: dict[str, Array] = field(default_factory=dict)
    gradients: dict[str, Array | None] = field(default_factory=dict)
    upstream: dict[str, Tensor] = field(default_factory=dict)
    error: Raised | None = None
    backward_error: Raised | None = None
    #: The undeclared inputs that the forward changed, with their new values.
    written: dict[str, Array] = field(default_factory=dict)
    #: Words for each array that the backward changed.
    overwritten: list[str] = field(default_factory=list)
    #: The labels of each output and something that it shares memory with.
    aliases: list[tuple[str, str]] = field(default_factory=list)
    is_random: bool = False
    has_custom_backward: bool = True

    @property
    def values(self) -> dict[str, Array]:
        outputs = {f"output {k!r}": v for k, v in self.outputs.items() if v is not None}
        return outputs | {f"mutated input {k!r}": v for k, v in self.mutated.items()}

    @property
    def results(self) -> dict[str, Array]:
        return self.values | {gradient_of(k): v for k, v in self.gradients.items() if v is not None}


@dataclass
class Trial:
    subject: Subject
    call: Call
    seed: int
    scales: Scales
    #: Whether it is the user's own call, which the op may not decline.
    is_given: bool
    #: The most work that one run may do.
    most: float = math.inf
    #: Whether the reference gets all the arguments that differ from the example's.
    has_reference: bool = False
    #: A module's arrays that the reference does not use.
    untied: Collection[str] = ()
    #: Whether to make the experiments that seldom depend on the case, and to word a failure well.
    is_thorough: bool = False
    explains: bool = False
    is_example: bool = False
    #: The checks and keys of the failures that need not be looked for again.
    settled: Collection[tuple[str, str]] = ()
    #: Whether nothing about it needs other code to say that the op is meant for it.
    is_safe: bool = True
    #: Whether it ought to take little work, so that a loop which goes on and on is a hang.
    is_cheap: bool = False
    #: Whether launches are only planned.
    is_dry: bool = False
    #: The kernel that ran last.
    kernel: str = ""
    reach: Reach = field(default_factory=Reach)
    #: The addresses of the storages that a dirty run has filled.
    fresh: set[int] = field(default_factory=set)
    _runs: dict[Any, tuple[Call, Run]] = field(default_factory=dict)

    @cached_property
    def epsilon(self) -> float:
        """The spacing at 1 of the coarsest float that the op is entitled to compute in."""
        mode = [Tensor.of(np.zeros((), as_dtype(self.call.autocast)))] if self.call.autocast else []
        return max(numbers.epsilon([*self.call.tensors.values(), *mode]), self.scales.epsilon)

    @cached_property
    def inputs(self) -> list[Array]:
        return [each.values for each in self.call.tensors.values()]

    @cached_property
    def is_empty(self) -> bool:
        return any(not t.values.size for t in self.call.tensors.values() if not t.is_own)

    @cached_property
    def wider(self) -> list[Call]:
        """The call in float64, and from half precision also in float32. Empty if it is as wide."""
        spacing = max(numbers.epsilon(self.call.tensors.values()), bool(self.call.autocast))
        names = {"float64": numbers.DOUBLE, "float32": numbers.HALF}
        return [self.call.widened(name) for name, least in names.items() if spacing > least]

    @cached_property
    def writable(self) -> set[str]:
        return self.subject.runner.writable(self.call)

    def wanted(self, kernel: str) -> list[str]:
        """Return the inputs that can have a gradient."""
        runner, frozen = self.subject.runner, self.subject.frozen
        if not (runner.differentiates if kernel == REFERENCE else runner.has_backward):
            return []
        if any(each.dtype.kind == "c" for each in self.inputs):
            return []
        floats = ((k, t) for k, t in self.call.tensors.items() if t.is_real and not t.same)
        return [k for k, t in floats if t.role in ("input", "parameter") and k not in frozen]

    def plain(self, kernel: str, call: Call | None = None) -> Run:
        """Return the run of the call as it was described."""
        return self._kept(kernel, call or self.call, "plain")

    def trained(self, kernel: str, call: Call | None = None, like: Run | None = None) -> Run:
        """Return the run with gradients. A reference takes the upstream gradient of `like`."""
        return self._kept(
            kernel, call or self.call, "trained", wanted=self.wanted(kernel), like=like
        )

    def train(self, kernel: str, **how: Any) -> None:
        """Make the trained run, and freeze the inputs that the kernel cannot differentiate."""
        run = self.run(kernel, self.call, wanted := self.wanted(kernel), **how)
        if run.error and run.error.kind is Kind.LACKING and self.is_example and wanted[1:]:
            refused = {label for label in wanted if self.run(kernel, self.call, [label]).error}
            if 0 < len(refused) < len(wanted):
                self.subject.frozen |= refused
                return self.train(kernel, **how)
        self._runs[kernel, id(self.call), "trained", False] = self.call, run

    def of(self, call: Call) -> "Trial":
        """Return a trial of another call, whose work counts as this one's."""
        return replace(self, call=call)

    def start_over(self) -> None:
        self._runs.clear()

    def _kept(self, kernel: str, call: Call, mode: str, **how: Any) -> Run:
        key = kernel, id(call), mode, bool(how.get("like"))
        if key not in self._runs:
            self._runs[key] = call, self.run(kernel, call, **how)
        return self._runs[key][1]

    def widest(self, kernel: str) -> tuple[Call, Run] | None:
        """Return the widest call that the kernel and its backward take, with its trained run."""
        for call in self.wider:
            run = self.trained(kernel, call)
            if not (run.error or run.backward_error):
                return call, run
        return None

    @contextlib.contextmanager
    def running(
        self,
        step: str,
        call: Call,
        observers: Sequence[Observer] = (),
        fill: int = 0,
        fence: Fence = Fence.AFTER,
        inside: contextlib.AbstractContextManager[Any] | None = None,
    ) -> Iterator[list[Raised]]:
        """Run users' code in the block. What that raises is put in the list."""
        subject, raised = self.subject, list[Raised]()
        tracer = Tracer(
            self.reach, call.configuration, self.most, is_op=step != REFERENCE, is_dry=self.is_dry
        )
        tracer.stops_loops = step == REFERENCE or not self.is_cheap
        is_fenced = subject.can_overrun and step != REFERENCE
        # Repeated, the byte is an ordinary number in every dtype.
        _native.scrutinize(
            fill and 0x47, fence * is_fenced, is_fenced and not subject.has_native_code
        )
        isolation.begin(step if step == REFERENCE else self._name_of(step))
        try:
            with (
                observing(tracer, *observers),
                subject.runner.new_memory(fill, self.fresh),
                tracer.tracing(),
                inside or contextlib.nullcontext(),
            ):
                yield raised
        except (Exception, TooCostly) as error:
            raised.append(classify(error, subject.runner.refusals))
        finally:
            isolation.begin(self._name_of(CHECKER))
            self.reach.work += _BYTE * _native.scrutinize(-1, 0, False)
        self.reach.work += _RUN + _ELEMENT * call.elements
        if subject.runner.compiles:
            shapes = ((t.shape, t.dtype.name) for t in call.tensors.values())
            self.reach.compiled.add((step, repr(call.constants), *shapes))
        if self.is_example and call is self.call:
            tracer.note_constants(call.constants)

    def _name_of(self, step: str) -> str:
        subject = self.subject
        is_vouched_for = self.has_reference or subject.domain_kernel not in (None, self.kernel)
        index = subject.kernels.index(self.kernel) if self.kernel else ""
        return f"{step if self.is_given or self.is_safe or is_vouched_for else STRAY}:{index}"

    def run(
        self,
        kernel: str,
        call: Call,
        wanted: Collection[str] | None = None,
        *,
        like: Run | None = None,
        upstream: Callable[[Tensor], Tensor] | None = None,
        between: Callable[[Live], object] | None = None,
        after: Live | None = None,
        looks: bool = True,
        **how: Any,
    ) -> Run:
        """Make a new run. `upstream` changes each upstream gradient, and `how` is for `running`.

        `between` is called before the backward pass. Unless it `looks`, no write is noted.
        """
        runner, is_op = self.subject.runner, kernel != REFERENCE
        self.kernel = kernel if is_op else self.kernel
        with self.running(OP if is_op else REFERENCE, call, **how) as raised:
            live = runner.start(call, kernel, wanted or None, after)
            outputs = {
                k: v if v is None else np.array(runner.to_host(v)) for k, v in live.outputs.items()
            }
        if raised:
            return Run(error=raised[0])
        run = Run(outputs, is_random=live.is_random, has_custom_backward=live.has_custom_backward)
        self.reach.work += _ELEMENT * sum(each.size for each in run.values.values())
        if looks:
            self._note_writes(run, live, call, is_op)
        if between:
            between(live)
        if wanted and live.pullback:
            self._pull(run, live, call, is_op, like, upstream, how)
        return run

    def _note_writes(self, run: Run, live: Live, call: Call, is_op: bool) -> None:
        runner = self.subject.runner
        changed = self._changed(live.inputs, {k: t.values for k, t in call.tensors.items()})
        for label, array in live.inputs.items():
            if array is not None and (label in self.writable or label in live.dirty):
                run.mutated[label] = np.array(runner.to_host(array))
        tensors = call.tensors
        # A write through one view of a storage shows in the others.
        shared = {tensors[k].storage or tensors[k].same or k for k in run.mutated}
        run.written = {
            k: np.array(runner.to_host(live.inputs[k]))
            for k in changed
            if (tensors[k].storage or tensors[k].same or k) not in shared
        }
        if is_op and not runner.may_alias:
            run.aliases = self._aliases(live)

    def _changed(self, arrays: Arrays, before: Mapping[str, Any]) -> list[str]:
        to_host = self.subject.runner.to_host
        pairs = ((k, v) for k, v in arrays.items() if v is not None and before.get(k) is not None)
        return [k for k, v in pairs if not numbers.same_values(to_host(v), before[k])]

    def _aliases(self, live: Live) -> list[tuple[str, str]]:
        others = {f"input {k!r}": v for k, v in live.inputs.items() if k not in self.writable}
        others |= {f"attribute {k!r}": v for k, v in live.constants.items()}
        found, shares = list[tuple[str, str]](), self.subject.runner.shares_memory
        for label, output in live.outputs.items():
            found += [(label, name) for name, other in others.items() if shares(output, other)]
            others[f"output {label!r}"] = output
        return found

    def _upstream(self, run: Run, live: Live) -> dict[str, Tensor]:
        """Return the recorded upstream gradients, scaled to about 1, or else random ones."""
        outputs = {k: y for k, y in run.outputs.items() if y is not None}
        recorded = self.call.upstream if len(self.call.upstream) == len(outputs) else ()
        scale = numbers.magnitude(each for each in recorded if each is not None)
        found = {}
        for index, (label, y) in enumerate(outputs.items()):
            if label in live.differentiable and is_inexact(y.dtype) and y.dtype.kind != "c":
                values = numbers.random_upstream(index, y, self.seed)
                if scale and (given := recorded[index]) is not None and given.shape == y.shape:
                    values = (
                        np.asarray(numbers.widen(given) / scale).astype(given.dtype).astype(y.dtype)
                    )
                elif self._is_positive:  # So that sums grow, and show their rounding.
                    values = np.asarray(abs(values))
                found[label] = Tensor.of(
                    values, device=self.subject.runner.device_of(live.outputs[label])
                )
        return found

    @cached_property
    def _is_positive(self) -> bool:
        floats = [each for each in self.inputs if is_inexact(each.dtype) and each.size]
        return not self.is_given and all(each.real.min() > 0 for each in floats)

    def _pull(
        self,
        run: Run,
        live: Live,
        call: Call,
        is_op: bool,
        like: Run | None,
        change: Callable[[Tensor], Tensor] | None,
        how: dict[str, Any],
    ) -> None:
        runner = self.subject.runner
        if like is None:
            run.upstream = self._upstream(run, live)
        else:
            theirs = paired(like.outputs, run.outputs) or {}
            for label, given in like.upstream.items():
                y = run.outputs.get(theirs.get(label, ""))
                if y is None or y.shape != given.shape:
                    return  # Its gradient would lack that output's part.
                if theirs[label] in live.differentiable:
                    values, device = (
                        given.values.astype(y.dtype),
                        runner.device_of(live.outputs[theirs[label]]),
                    )
                    run.upstream[theirs[label]] = Tensor.of(values, device=device)
        run.upstream = {k: change(t) if change else t for k, t in run.upstream.items()}
        if not run.upstream:
            return
        assert live.pullback
        outputs = run.outputs | dict.fromkeys(self._changed(live.outputs, run.outputs))
        with self.running(BACKWARD if is_op else REFERENCE, call, **how) as raised:
            found = live.pullback(upstream := runner.build(run.upstream))
            run.gradients = {k: g if g is None else runner.to_host(g) for k, g in found.items()}
        if raised:
            run.backward_error = raised[0]
        elif is_op:
            inputs = {
                k: t.values for k, t in call.tensors.items() if t.role in ("input", "parameter")
            }
            inputs |= run.written | {k: v for k, v in run.mutated.items() if k in inputs}
            sent = {k: t.values for k, t in run.upstream.items()}
            run.overwritten = [
                *(f"input {k!r}" for k in self._changed(live.inputs, inputs)),
                *(f"output {k!r}" for k in self._changed(live.outputs, outputs)),
                *("its upstream gradient" for _ in self._changed(upstream, sent)[:1]),
            ]

    def expected(
        self, standard: str, like: Run, call: Call, gradients: bool
    ) -> dict[str, Array] | None:
        """Return what a reference or a kernel gives, under the names that `like` has for it."""
        if call is self.call or any(call is each for each in self.wider):
            run = self.trained(standard, call, like) if gradients else self.plain(standard, call)
        else:
            run = self.run(standard, call, self.wanted(standard) if gradients else None, like=like)
        if run.error or (pairs := paired(like.outputs, run.outputs)) is None:
            return None
        outputs = {ours: run.outputs[theirs] for ours, theirs in pairs.items()}
        tied = {
            k: g for k, g in run.gradients.items() if standard != REFERENCE or k not in self.untied
        }
        return replace(run, outputs=outputs, gradients=tied).results


def paired(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, str] | None:
    """Return, by each of the op's outputs that another result has a place for, its label there."""
    if ours.keys() == theirs.keys() or not theirs:
        return {label: label for label in theirs}
    for keeps_none in (True, False):
        a, b = (
            [k for k, v in each.items() if keeps_none or v is not None] for each in (ours, theirs)
        )
        if len(a) == len(b):
            return dict(zip(a, b, strict=True))
    return {} if all(each is None for each in theirs.values()) else None
