"""The backward rule agrees with finite differences, whatever upstream gradient it is given."""

import contextlib
import functools
import itertools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.checks import case as cases
from workbench.checks.case import ZERO_STRIDE, Case, is_real, widen
from workbench.checks.cases.twists import RANKS
from workbench.checks.cases.values import EXACT, EXTREME
from workbench.checks.properties import causes
from workbench.checks.properties.determinism import disturbed
from workbench.checks.properties.rounding import differences
from workbench.checks.properties.slopes import InputProbe, Slope
from workbench.checks.properties.verdict import (
    PASSED,
    SKIPPED,
    Check,
    Verdict,
    heat_map,
    random_upstream,
    spell_number,
    try_backward,
)
from workbench.checks.refusals import is_write, spell_error
from workbench.checks.subject import Run, Subject
from workbench.errors import ContractError
from workbench.interpreter.inspection import Inspection, OutOfBounds, inspecting
from workbench.schema.dtypes import Array
from workbench.schema.rules import wanting
from workbench.schema.schema import flat, labelled, nested

KINK = Verdict("skipped", "cases at a kink, or at the edge of the domain, were set aside")
_MOST_TO_DRAW = 256


@dataclass
class _Pass:
    """A forward and a backward pass, in float64 if the op takes that."""

    subject: Subject
    case: Case
    run: Run
    upstream: list[Array | None]

    @functools.cached_property
    def usual(self) -> list[Array | None]:
        return self.gradients()

    @staticmethod
    def of(subject: Subject, case: Case) -> "_Pass":
        half = [case.widened("float32")] if cases.epsilon(case.arrays) > cases.HALF else []
        for each in (case.widened(), *half, case):
            try:
                run = subject.run(each.contiguous())
                run = Run(run.schema, run.instance, run.inputs, run.attributes, _copies(run))
                found = _Pass(subject, each, run, _upstream(each, flat(run.outputs)))
                found.usual  # noqa: B018
                break
            except Exception:
                if each is case:
                    raise
        return found

    def gradients(
        self, upstream: Sequence[Array | None] | None = None, *, laid_out: bool = False
    ) -> list[Array | None]:
        inputs = (self.case if laid_out else self.case.contiguous()).laid_out()
        return flat(
            self.run.backward(inputs, nested(map(len, self.run.outputs), upstream or self.upstream))
        )

    def probes(self) -> Iterator[tuple[str, InputProbe, Array | None]]:
        labels = labelled(self.subject.schema.inputs, self.case.inputs)
        outputs = flat(self.run.outputs)
        for i, ((label, x), gradient) in enumerate(zip(labels.items(), self.usual, strict=True)):
            if is_real(x) and x.size and label not in getattr(self.subject.twin, "state", ()):
                probe = InputProbe(self.subject, self.case.contiguous(), i, outputs, self.upstream)
                yield label, probe, None if gradient is None else widen(gradient)


def _upstream(case: Case, outputs: list[Array]) -> list[Array | None]:
    """The recorded ones, scaled to about 1 as the tolerances expect, or else random ones."""
    scale = cases.magnitude(each for each in case.upstream if each is not None)
    if not scale or len(case.upstream) != len(outputs):
        return flat(random_upstream([outputs], case.seed))
    return [
        np.asarray(widen(g) / scale if g is not None else np.zeros(y.shape)).astype(y.dtype)
        if is_real(y)
        else None
        for g, y in zip(case.upstream, outputs, strict=True)
    ]


def _copies(run: Run) -> list[list[Array]]:
    return [[output.copy(order="K") for output in port] for port in run.outputs]


def _verdict(subject: Subject, case: Case) -> Verdict:
    verdict = _judged(subject, replace(case, upstream=()))
    if verdict.status == "failed" and subject.interprets and _hides_its_kernels(subject, case):
        reason = "its Triton kernels have no backward, so autograd's gradient leaves them out"
        return Verdict("inconclusive", reason)
    if verdict.status != "failed" and case.upstream and not case.layouts:
        recorded = _judged(subject, case)
        return recorded if recorded.status == "failed" else verdict
    return verdict


def _judged(subject: Subject, case: Case) -> Verdict:
    try:
        run = subject.run(case)
        if any(a.dtype.kind == "c" for a in case.arrays + flat(run.outputs)):
            return Verdict("skipped", "complex gradients follow no single convention")
        if not any(map(is_real, flat(run.outputs))):
            return SKIPPED
        if case.layouts or cases.epsilon(case.arrays) > cases.DOUBLE:  # Or the pass below is this.
            run.backward(case.laid_out(), random_upstream(run.outputs, case.seed))
        del run  # It may be large.
        both = _Pass.of(subject, case)
        return _against_differences(both) if not case.layouts else _in_this_layout(both)
    except OutOfBounds:
        return SKIPPED  # It is for the memory check.
    except Exception as error:
        if is_write(error):
            return Verdict("skipped", "backward writes to an array that it is given")
        if isinstance(error, ContractError):
            return Verdict("failed", error._problem)
        if _is_forward_only(subject, error):
            reason = spell_error(error).partition("\n")[0]
            return Verdict("skipped", f"the op declines gradients ({reason})", partial=True)
        raised = f"backward raised {spell_error(error)}"
        # Few Triton kernels are written for float64.
        is_wider = (
            subject.interprets
            and cases.epsilon(case.arrays) < cases.DOUBLE < case.yardstick.epsilon
        )
        if (subject.might_decline(error) or is_wider) and not case.given:
            return Verdict("skipped", f"on some cases that the kernel takes, {raised}")
        return Verdict("failed" if not case.doubt else "skipped", raised)


def _hides_its_kernels(subject: Subject, case: Case) -> bool:
    """Whether all are launched outside any `autograd.Function`, as in an op for inference."""
    run = subject.run(case)
    with inspecting(watch := Inspection(fill=0)):
        try_backward(subject, case, run)
    return watch.autograd == {True}


def _is_forward_only(subject: Subject, error: Exception) -> bool:
    """Whether it refuses inputs that need a gradient, or says that it has no backward."""
    if not (subject.twin and subject.declines(error)):
        return False
    frames = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    in_forward = subject.twin.target.host.vjp.__code__ in frames
    return in_forward or isinstance(error, NotImplementedError)


def _against_differences(both: _Pass) -> Verdict:
    case, verdicts, missing = both.case, [], []
    if cases.is_finite(case.arrays) and not cases.is_finite(flat(both.run.outputs)):
        return KINK
    if case.strained and cases.epsilon(case.arrays) > cases.HALF:
        return SKIPPED
    expected = _by_reference(both)
    for label, probe, gradient in both.probes():
        if gradient is None:
            missing.append(repr(label))
            continue
        verdict = _judge(label, probe, gradient, expected[probe.index])
        if verdict.status == "failed" and _is_rounding(both, probe.index, gradient, expected):
            verdict = SKIPPED
        if verdict.status == "failed":
            given = [each for each in both.upstream if each is not None]
            names = [f"upstream gradient {i}" for i in range(len(given))]
            upstream = dict(zip(names if given[1:] else ["upstream gradient"], given, strict=True))
            return verdict._replace(arrays={**upstream, **verdict.arrays})
        verdicts.append(verdict)
    # These seldom depend on sizes, so a quarter of the other sizes is enough.
    is_sampled = case.values == "example" or sum(a.size for a in case.arrays) % 4 == 0
    others = () if case.is_huge else (_with_other_upstream_layouts, _after_another_call)
    for more in (*others, _one_at_a_time):
        if verdicts and (is_sampled or case.varied) and (failure := more(both)):
            return failure
    remark = next((verdict.message for verdict in verdicts if verdict.message), "")
    remark = f"backward gives no gradient for {', '.join(missing)}" if missing else remark
    return Verdict("passed" if PASSED in verdicts else "skipped", remark, partial=bool(missing))


def _by_reference(both: _Pass) -> list[Array | None]:
    """The reference's gradients, where its library can take them."""
    case = both.case
    with contextlib.suppress(Exception):
        both.subject.require_reference_for(case)
        return list(both.subject.reference.gradients(case.arrays, case.attrs, both.upstream))  # type: ignore[union-attr]
    return [None] * len(case.arrays)


def _is_rounding(both: _Pass, index: int, gradient: Array, expected: list[Array | None]) -> bool:
    """Whether the reference's own gradient is about as far from its float64 one."""
    if (narrow := expected[index]) is None or cases.epsilon(both.case.arrays) < cases.DOUBLE:
        return False
    wide = _by_reference(replace(both, case=both.case.widened()))[index]
    if wide is None or not cases.is_finite([wide, narrow]):
        return False
    return bool(differences(gradient, wide).max() <= 4 * differences(narrow, wide).max())


def _judge(label: str, probe: InputProbe, gradient: Array, expected: Array | None) -> Verdict:
    if expected is None:
        return _compare(label, probe, gradient)
    if not cases.is_finite([expected]):
        return KINK
    errors, name = differences(gradient, expected), f"the gradient of {label!r}"
    # Either side may compute in float32, whatever it is given.
    allowed = max(1e-3, 30 * probe.spacing, probe.subject.rtol or 0) * cases.magnitude(
        [expected]
    ) + max(1e-5, 10 * probe.spacing)
    if np.all(errors <= allowed):
        return PASSED
    # At a kink each side may choose its own slope, and at extremes either may be the less exact.
    ordinary = probe.case.values not in ("example", *EXACT, *EXTREME)
    is_lost = probe.case.values not in EXTREME and not cases.is_finite([gradient])
    if ordinary or is_lost or _compare(label, probe, gradient).status == "failed":
        return _differs(name, gradient, expected, errors)
    return KINK


def _differs(name: str, gradient: Array, expected: Array, errors: Array) -> Verdict:
    at = np.unravel_index(np.argmax(errors), errors.shape)
    place = f" at {list(map(int, at))}" if at else ""
    found = f"is {gradient[at]:.4g}, but the reference's is {float(expected[at]):.4g}"
    both = {"got": gradient, "expected": expected}
    return Verdict("failed", f"{name}{place} {found}", heat_map(name, errors), arrays=both)


def _compare(label: str, probe: InputProbe, gradient: Array) -> Verdict:
    rng = np.random.default_rng([probe.case.seed, probe.index])
    direction = probe.direction(rng)
    gradient = np.where(np.isfinite(probe.point), gradient, 0)
    if not cases.is_finite([probe.point, *probe.outputs]) and not cases.is_finite([gradient]):
        return KINK
    rtol = 1e-2 if probe.case.values in EXTREME else max(1e-4, 30 * probe.spacing)
    scale = float(np.linalg.norm(np.nan_to_num(gradient * direction, posinf=0, neginf=0)))
    floor = max(1e-6, 10 * probe.spacing) * float(np.linalg.norm(direction))
    if probe.subject.twin and probe.case.values in EXTREME:  # It may compute in float32 inside.
        floor *= max(1.0, 0.1 * cases.magnitude(probe.case.arrays) ** 2)
    allowed = max(rtol, probe.subject.rtol or 0) * scale + floor

    def gap(slope: Slope) -> float:
        return float(
            np.nan_to_num(abs(np.sum(gradient * slope.direction) - slope.value), nan=np.inf)
        )

    slopes: dict[float, Slope] = {}
    for step in probe.steps:
        if (slope := probe.slope(direction, step)) is not None:
            if gap(slope) <= allowed:
                return PASSED
            slopes[step] = slope
    # It takes two neighbouring steps that agree with each other, and are far from the rule.
    pairs = [
        (max(a.doubt, b.doubt) + abs(a.value - b.value), step, a)
        for (step, a), (_, b) in itertools.pairwise(sorted(slopes.items()))
    ]
    if not pairs:
        return KINK
    doubt, step, best = min(pairs, key=lambda pair: pair[:2])
    if not best.value and probe.spacing * cases.magnitude(probe.outputs) > gap(best) * step:
        return KINK  # The outputs are so large that such a step is lost in their rounding.
    # A huge gradient, as at a jump, must not make rough slopes look settled.
    size = max(min(scale, float(np.linalg.norm(direction))), abs(best.value))
    sure = gap(best) > 4 * doubt + allowed and doubt <= 0.1 * size + floor
    nearer = any(gap(slope) < 0.2 * gap(best) for slope in slopes.values())
    if not sure or nearer or not probe.is_smooth(step, gap(best), rng):
        return KINK
    return _failure(label, probe, gradient, best, step)


def _failure(label: str, probe: InputProbe, gradient: Array, slope: Slope, step: float) -> Verdict:
    name = f"the gradient of {label!r}"
    numeric = probe.numeric_gradient(step) if gradient.size <= _MOST_TO_DRAW else None
    if numeric is None:
        ours = spell_number(np.sum(gradient * slope.direction))
        found = f"along a random direction is {ours}, but finite differences give {slope.value:.6g}"
        return Verdict("failed", f"{name} {found}")
    errors = differences(gradient, numeric)
    errors = np.where(errors > 1e-3 * np.nan_to_num(errors, posinf=0).max(), errors, 0)
    at = np.unravel_index(np.argmax(errors), errors.shape)
    place = f" at {list(map(int, at))}" if at else ""
    found = f"is {gradient[at]:.4g}, but finite differences give {numeric[at] + 0:.4g}"
    if f"{gradient[at]:.4g}" == f"{numeric[at]:.4g}":
        found += f", a difference of {errors[at]:.2g}"
    both = {"got": gradient, "expected": numeric}
    return Verdict("failed", f"{name}{place} {found}", heat_map(name, errors), arrays=both)


def _changed(
    both: _Pass, expected: list[Array | None], actual: list[Array | None], when: str, cause: str
) -> Verdict | None:
    labels = labelled(both.subject.schema.inputs, both.case.inputs)
    for label, want, got in zip(labels, expected, actual, strict=True):
        if want is None or got is None or not cases.is_finite([want]):
            continue
        errors, spacing = differences(got, want), cases.epsilon([got, *both.case.arrays])
        if np.any(wrong := errors > max(1e-3, 30 * spacing) * max(1.0, cases.magnitude([want]))):
            name = f"the gradient of {label!r}"
            message = f"{name} changes in {wrong.sum()} of {wrong.size} values {when}"
            return Verdict("failed", message, heat_map(name, np.where(wrong, errors, 0)), cause)
    return None


def _in_this_layout(both: _Pass) -> Verdict:
    if both.subject.is_random:
        return SKIPPED
    run = both.subject.run(both.case)
    actual = flat(run.backward(both.case.laid_out(), nested(map(len, run.outputs), both.upstream)))
    when = "when the inputs have this layout"
    return _changed(both, both.usual, actual, when, causes.STRIDES) or SKIPPED


def _with_other_upstream_layouts(both: _Pass) -> Verdict | None:
    if both.case.values not in ("example", "usual"):
        return None
    for layout in both.subject.layouts:
        values = [
            cases.repeat_first(u) if u is not None and layout == ZERO_STRIDE else u
            for u in both.upstream
        ]
        strided = [u if u is None else cases.lay_out(u, layout) for u in values]
        when = f"when the upstream gradient is {layout}"
        expected = both.gradients(values) if layout == ZERO_STRIDE else both.usual
        if failure := _changed(both, expected, both.gradients(strided), when, causes.STRIDES):
            return failure
    return None


def _after_another_call(both: _Pass) -> Verdict | None:
    subject, case, holder = both.subject, both.case, both.subject.holder()
    run = subject.run(case, holder=holder)
    run = Run(run.schema, run.instance, run.inputs, run.attributes, _copies(run))
    later = _Pass(subject, case, run, both.upstream)
    before = later.gradients()
    with contextlib.suppress(Exception):
        subject.run(disturbed(case), holder=holder)
    when = "if another call comes before the backward pass"
    return _changed(both, before, later.gradients(), when, causes.STATE)


def _one_at_a_time(both: _Pass) -> Verdict | None:
    """As when the other inputs are frozen."""
    ports = both.case.inputs
    if not both.case.given or len(ports) < 2 or both.subject.compiles:
        return None
    expected = both.usual
    for only, declared in enumerate(both.subject.schema.inputs[:8]):
        with wanting([index == only for index in range(len(ports))]):
            found = nested(map(len, ports), both.gradients())
        pairs = zip(found[only], nested(map(len, ports), expected)[only], strict=True)
        found = [[None] * len(port) for port in ports]
        found[only] = [
            want if want is None else np.zeros_like(want) if got is None else got
            for got, want in pairs
        ]
        when = f"when only {declared.name!r} needs one"
        if failure := _changed(both, expected, flat(found), when, ""):
            return failure
    return None


def _diagnose(subject: Subject, case: Case) -> str:
    try:
        both = _Pass.of(subject, case)
    except ContractError as error:
        return causes.of_contract_error(error)
    for label, probe, gradient in both.probes():
        if gradient is not None and _compare(label, probe, gradient).status == "failed":
            return causes.of_wrong_values(probe, gradient, both.gradients)
    return ""


def _obstacle(subject: Subject) -> str:
    return "" if "backward" in subject.program.capabilities else "the op has no backward rule"


CHECK = Check(
    _verdict,
    "backward agrees with finite differences",
    _obstacle,
    idle="the op has no float input and output to differentiate",
    compares=True,
    per_kernel=False,  # They share one backward rule.
    remarks=lambda _, seen: seen[:3],
    weight=3,
    takes=lambda case: not case.is_beyond or bool(case.twists and {*case.twists} <= {*RANKS}),
    diagnose=_diagnose,
)
