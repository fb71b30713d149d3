"""The backward gives the true gradient, whatever it is given and whatever ran before it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import ZERO_STRIDE, Call
from workbench.calls.numbers import HALF, widen
from workbench.calls.runner import REFERENCE, Live
from workbench.checks.findings import Finding
from workbench.checks.judges import causes, slopes, values
from workbench.checks.judges.slopes import InputProbe
from workbench.checks.judges.state import beyond_rounding, disturbed, first_difference
from workbench.checks.refusals import Kind, Raised
from workbench.checks.trial import BACKWARD, OP, Run, Trial, gradient_of

Findings = Iterator[Finding | None]
#: The keys of the remark on a case at a kink, and of a gradient that does not fit its input.
KINK, MISSHAPEN = "kink", "misshapen"
_MOST_PROBED = 12


def judge(trial: Trial, kernel: str) -> Findings:
    plain, run = trial.plain(kernel), trial.trained(kernel)
    if any(each.dtype.kind == "c" for each in (*trial.inputs, *plain.values.values())):
        yield Finding("gradient", "complex gradients follow no single convention", "complex", "gap")
        return
    if error := run.error or run.backward_error:
        yield from _of_error(trial, kernel, error, in_forward=bool(run.error))
        return
    how = "when the op is differentiated"
    differs = first_difference(plain.values, run.values) and not plain.is_random
    if differs and (failure := beyond_rounding(trial, "gradient", kernel, plain, run.values, how)):
        yield failure._replace(cause="the forward rule returns another value than the function")
    if not run.upstream:
        yield from _no_backward(trial, kernel)
        return
    if not trial.call.is_plain and not plain.is_random:
        dense = trial.of(trial.call.contiguous())
        if (expected := dense.trained(kernel)).gradients:
            yield _changed(
                dense, kernel, expected, run, "when the inputs have this layout", causes.STRIDES
            )
    if trial.call.is_plain or trial.is_given:
        yield from _against_the_truth(trial, kernel, run)
    if trial.is_thorough and any(each is not None for each in run.gradients.values()):
        yield from filter(None, _experiments(trial, kernel, run))


def _of_error(trial: Trial, kernel: str, raised: Raised, *, in_forward: bool) -> Findings:
    error, message = raised.error, f"backward raised {raised}"
    if raised.kind in (Kind.OUT_OF_BOUNDS, Kind.COSTLY, Kind.READ_ONLY):
        return  # Other checks report those.
    if raised.kind is Kind.CONTRACT:
        cause = causes.of_contract_error(error)  # type: ignore[arg-type]
        yield Finding("gradient", error._problem, MISSHAPEN, cause=cause, is_trouble=True)  # type: ignore[attr-defined]
    elif in_forward or raised.kind is Kind.LACKING or isinstance(error, NotImplementedError):
        yield Finding(
            "gradient", f"the op declines gradients ({raised.headline})", "declines", "gap"
        )
    elif trial.is_given or not _backward_declines(trial, raised):
        if (
            trial.call.autocast
            and not trial.trained(kernel, replace(trial.call, autocast="")).backward_error
        ):
            message = f"only under autocast, {message}. Use torch.amp.custom_fwd and custom_bwd"
        key = MISSHAPEN if _is_misshapen(raised) else type(error).__name__
        yield Finding("gradient", message, key, is_trouble=True)
    else:
        words = f"on some cases that the kernel takes, backward raised {raised.headline}"
        yield Finding("gradient", words, "backward declines", "remark")


def _backward_declines(trial: Trial, raised: Raised) -> bool:
    if _is_misshapen(raised):
        return trial.is_empty
    return raised.declines or (raised.kind is Kind.LIBRARY and not trial.has_reference)


def _is_misshapen(raised: Raised) -> bool:
    """True if autograd has refused what a backward returned."""
    return "returned an invalid gradient" in str(raised.error)


def _no_backward(trial: Trial, kernel: str) -> Findings:
    """Yield a finding if no output has a gradient although one may be expected."""
    has_floats = any(y.dtype.kind not in "iub" for y in trial.plain(kernel).values.values())
    if not (has_floats and trial.wanted(kernel) and trial.is_example):
        return
    if trial.reach.launches:
        words = "its Triton kernels have no backward, so autograd's gradient leaves them out"
        yield Finding("gradient", words, "hidden", "inconclusive")
    elif trial.has_reference and trial.trained(REFERENCE).upstream:
        words = "no output has a gradient, although the reference's do"
        yield Finding("gradient", words, "hidden", "inconclusive")


def _against_the_truth(trial: Trial, kernel: str, run: Run) -> Findings:
    """Compare with the standard's gradient where it has one, and else with finite differences."""
    standard = values.standard_for(trial, kernel) if trial.subject.runner.differentiates else None
    compared = standard and values.comparison(trial, "gradient", kernel, standard, run)
    expected = (compared.narrow or compared.truth) if compared else {}
    missing = [k for k, g in run.gradients.items() if g is None]
    known = {k: g for k, g in run.gradients.items() if gradient_of(k) in expected}
    if compared and not run.has_custom_backward and any(compared.mismatches(run.values)):
        return  # It is the library's own gradient of a forward that other checks find wrong.
    if compared and known:
        yield None
        actual = {
            gradient_of(k): np.zeros(trial.call.tensors[k].shape, trial.call.tensors[k].dtype)
            if g is None
            else g
            for k, g in known.items()
        }
        for each in values.allowing_tf32(compared, kernel, actual):
            label = next((k for k in known if gradient_of(k) == each.key), "")
            if each.status != "failed":
                yield each
            elif label in missing and _is_constant(trial.call, label):
                yield Finding("gradient", f"backward gives no gradient for {label!r}", label, "gap")
            elif label in missing:
                message = f"backward gives no gradient for {label!r}, but the reference has one"
                yield each._replace(
                    message=f"{message}. Such an input would never train", is_marginal=False
                )
            elif not values.is_excused(compared, kernel, each) and not _is_precision(
                trial, kernel, str(standard), label
            ):
                yield _explained(trial, kernel, label, each)
    theirs = trial.trained(standard, like=run).gradients if standard else {}
    if unknown := [
        repr(k) for k in missing if k not in known and (k not in theirs or k in trial.untied)
    ]:
        yield Finding(
            "gradient", f"backward gives no gradient for {', '.join(unknown)}", "missing", "gap"
        )
    if rest := [k for k in run.gradients if k not in known and k not in missing]:
        yield from _against_differences(trial, kernel, rest)


def _is_constant(call: Call, label: str) -> bool:
    """True if the example says which of its tensors train, and this is not one of them."""
    tensor = call.tensors[label]
    others = (each for each in call.tensors.values() if not each.is_own)
    return not tensor.requires_grad and (tensor.is_own or any(t.requires_grad for t in others))


def _is_precision(trial: Trial, kernel: str, standard: str, label: str) -> bool:
    """True if the gradient is right in a wider dtype, so that the precision check reports it."""
    if "precision" not in trial.subject.checks or not (widest := trial.widest(kernel)):
        return False
    wide, run = trial.of(widest[0]), widest[1]
    found = run.results.get(gradient_of(label))
    compared = values.comparison(wide, "gradient", kernel, standard, run)
    is_right = found is not None and not any(compared.mismatches({gradient_of(label): found}))
    return is_right and numbers.is_finite([trial.trained(kernel).results[gradient_of(label)]])


def _probes(trial: Trial, kernel: str, labels: list[str]) -> Iterator[InputProbe]:
    call, run = trial.widest(kernel) or (trial.call, trial.trained(kernel))
    if trial.plain(kernel).is_random:
        call, run = trial.call, trial.trained(kernel)
    for label in labels:
        if run.gradients.get(label) is not None and call.tensors[label].values.size:
            yield InputProbe(trial, kernel, call, run, label)


def _against_differences(trial: Trial, kernel: str, labels: list[str]) -> Findings:
    is_half = trial.epsilon > HALF > trial.scales.epsilon
    if is_half or (
        not numbers.is_finite(trial.plain(kernel).values.values())
        and numbers.is_finite(trial.inputs)
    ):
        return
    labels = [each for each in labels if ("gradient", gradient_of(each)) not in trial.settled]
    if joined := {k: t.same for k, t in trial.call.tensors.items() if t.same}:
        # A step moves both uses of one tensor, and the op may treat one of them as a constant.
        apart = trial.trained(kernel, trial.call.each(lambda t: replace(t, same=""))).gradients
        partial = {b for a, b in joined.items() if apart.get(a) is None or apart.get(b) is None}
        labels = [each for each in labels if each not in partial]
    if len(labels) > _MOST_PROBED and not trial.is_example:
        labels = np.random.default_rng(trial.seed).choice(labels, _MOST_PROBED, False).tolist()
    for probe in _probes(trial, kernel, labels):
        if trial.is_empty and not numbers.is_finite([probe.gradient]):
            continue  # It is 0 / 0, as the gradient of a mean of nothing is.
        is_right, failure = slopes.compare(probe)
        if is_right:
            yield None
        elif failure and not _is_right_nearby(probe):
            yield _explained(trial, kernel, probe.label, failure)
        else:
            yield Finding(
                "gradient",
                "cases at a kink, or at the edge of the domain, were set aside",
                KINK,
                "remark",
            )


def _is_right_nearby(probe: InputProbe) -> bool:
    """True if the library's own gradient is off only where inputs are exactly equal, or zero."""
    if probe.run.has_custom_backward or not numbers.is_finite([probe.gradient]):
        return False
    rng = np.random.default_rng(0)
    moved = probe.call.each(
        lambda t: t.filled(t.values + rng.uniform(0, 0.02, t.shape)) if t.is_real else t
    )
    return any(
        slopes.compare(e)[0] for e in _probes(probe.trial.of(moved), probe.kernel, [probe.label])
    )


def _explained(trial: Trial, kernel: str, label: str, failure: Finding) -> Finding:
    run = trial.trained(kernel)
    if (
        trial.reach.launches
        and trial.subject.runner.differentiates
        and not trial.trained(kernel).has_custom_backward
    ):
        words = "its Triton kernels have no backward, so autograd's gradient leaves them out"
        return Finding("gradient", words, "hidden", "inconclusive")
    if not trial.explains:
        return failure
    given = [each.values for each in run.upstream.values()]
    names = (
        [f"upstream gradient {i}" for i in range(len(given))]
        if given[1:]
        else ["upstream gradient"]
    )
    cause = next(map(causes.of_wrong_values, _probes(trial, kernel, [label])), "")
    return failure._replace(
        arrays={**dict(zip(names, given, strict=True)), **failure.arrays}, cause=cause
    )


def _changed(
    trial: Trial, kernel: str, usual: Run, other: Run, when: str, cause: str
) -> Finding | None:
    error = other.error or other.backward_error
    if error and error.kind is Kind.OUT_OF_BOUNDS:
        return Finding("gradient", f"{when}, {error.error}", when.partition(" is ")[0], cause=cause)
    if error and (error.declines or usual.overwritten or error.kind is Kind.COSTLY):
        return None
    if error:
        return Finding(
            "gradient", f"{when}, backward raised {error}", when.partition(" is ")[0], cause=cause
        )
    found = {
        gradient_of(k): np.zeros_like(want) if got is None else got
        for k, got in other.gradients.items()
        if (want := usual.gradients.get(k)) is not None and numbers.is_finite([want])
    }
    failure = first_difference(usual.results, found) and beyond_rounding(
        trial, "gradient", kernel, usual, found, when
    )
    return failure._replace(key=when.partition(" is ")[0], cause=cause) if failure else None


def _experiments(trial: Trial, kernel: str, usual: Run) -> Findings:
    runner, call, wanted = trial.subject.runner, trial.call, trial.wanted(kernel)
    for layout in runner.layouts:
        strided = trial.run(kernel, call, wanted, upstream=lambda t, name=layout: t.laid_out(name))  # type: ignore[misc]
        expected = usual
        if layout == ZERO_STRIDE:
            expected = trial.run(
                kernel, call, wanted, upstream=lambda t: t.laid_out(ZERO_STRIDE).contiguous()
            )
        when = f"when the upstream gradient is {layout}"
        if failure := _changed(trial, kernel, expected, strided, when, causes.STRIDES):
            yield failure
            break
    if runner.compiles:
        yield from _second_order(trial, kernel) if trial.is_example else ()
        return

    def call_again(first: Live) -> None:
        with trial.running(OP, call):
            runner.start(disturbed(call), kernel, wanted, first)

    later = trial.run(kernel, call, wanted, between=call_again)
    if not (usual.mutated and later.backward_error):  # Autograd refuses, since its state has moved.
        yield _changed(
            trial,
            kernel,
            usual,
            later,
            "if another call comes before the backward pass",
            causes.STATE,
        )
    if trial.is_example:
        for label in wanted[:8] if wanted[1:] else ():
            alone = trial.run(kernel, call, [label], like=usual)
            alone.gradients = alone.gradients or {label: None}
            yield _changed(trial, kernel, usual, alone, f"when only {label!r} needs one", "")
        yield from _second_order(trial, kernel)


def _second_order(trial: Trial, kernel: str) -> Findings:
    """Yield a remark on a wrong second derivative or `jvp`.

    Few programs take one, so it is no failure.
    """
    runner = trial.subject.runner
    call, run = trial.widest(kernel) or (trial.call, trial.trained(kernel))
    spacing = numbers.epsilon(call.tensors.values())
    if not runner.differentiates or spacing > HALF or call.elements > 2**20 or run.is_random:
        return
    rng, step = np.random.default_rng(trial.seed), 1e-5 if spacing < numbers.DOUBLE else 3e-3
    tensors = {k: call.tensors[k] for k, g in run.gradients.items() if g is not None}
    along = {
        k: t.filled(
            rng.uniform(-1, 1, t.shape) * np.abs(np.nan_to_num(widen(t.values), posinf=0, neginf=0))
        )
        for k, t in tensors.items()
    }
    along = {k: replace(t, role="input", requires_grad=False) for k, t in along.items()}

    def moved(by: float) -> Call:
        return call.with_tensors(
            {k: t.filled(widen(t.values) + by * along[k].values) for k, t in tensors.items()}
        )

    with trial.running(BACKWARD, call) as raised:
        second = runner.second_derivative(call, kernel, run.upstream, along) or {}
        second = {gradient_of(k): runner.to_host(v) for k, v in second.items()}
    with trial.running(BACKWARD, call) as refused:
        tangents = runner.jvp(call, kernel, along) or {}
        tangents = {
            f"output {k!r}": runner.to_host(v) for k, v in tangents.items() if v is not None
        }
    ends = [
        trial.run(kernel, moved(n * step), trial.wanted(kernel), like=run).results
        for n in (1, -1, 4, -4)
    ]
    for name, found in (
        ("second derivative", {} if raised else second),
        ("jvp", {} if refused else tangents),
    ):
        for label, got in found.items():
            if any(label not in each or each[label].shape != got.shape for each in ends):
                continue
            a, b, c, d = (widen(each[label]) for each in ends)
            near, far = (a - b) / (2 * step), (c - d) / (8 * step)
            doubt = 10 * np.abs(near - far).max(
                initial=0
            ) + 30 * spacing / step * numbers.magnitude([a])
            if np.abs(got - near).max(initial=0) > doubt + 0.02 * numbers.magnitude([near, got]):
                words = f"its {name} disagrees with finite differences of {label}"
                advice = ". Mend it, or mark the backward once_differentiable" * (
                    name != "jvp" and runner.library == "torch"
                )
                yield Finding("gradient", words + advice, name, "remark")
                break
