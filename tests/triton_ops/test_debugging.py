"""Where a wrong value came from: in reports, and in `wb.debug`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.checks.origins import patterns
from workbench.debugging import session
from workbench.interpreter import stepping

from . import planted as module
from .planted import Double, planted, reference

X = torch.randn(1, 3, 70, 8, generator=torch.Generator().manual_seed(0))


def debug(fault):
    return wb.debug(planted(fault), (X,), reference=reference)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("last", "only the last block, program 4"),
        ("later", "only programs from 1 on"),
        ("head", "only index 2 along axis 1 (one head"),
        ("factor", "1.5 times the right values"),
        ("shift", "shifted by -1 along axis 2"),
        ("noise", None),
    ],
)
def test_a_pattern_is_named_only_where_there_is_one(fault, words):
    said = repr(debug(fault))
    assert words in said if words else "Pattern" not in said, said
    assert "It was stored by program" in said and "tl.store(y + at, total, inside)" in said


def test_no_pattern_is_seen_in_random_errors_and_a_transpose_is():
    rng = np.random.default_rng(0)
    for _ in range(200):
        want = rng.normal(size=rng.integers(2, 30, rng.integers(1, 4)))
        wrong = rng.random(want.shape) < rng.uniform(0.3, 1)
        if wrong.sum() > 8:
            got = np.where(wrong, rng.normal(size=want.shape), want)
            assert not [*patterns.of_values(got, want, wrong), *patterns.of_axes(wrong, [16])]
    want = rng.normal(size=(2, 6, 6))
    got = want.swapaxes(1, 2)
    assert "axes 1 and 2 transposed" in next(patterns.of_values(got, want, got != want))


def test_a_report_has_the_origin_and_opens_on_the_configuration_that_failed(bench):
    op = wb.from_torch(planted("tuning"), name="tuned")
    report = wb.check(op, (X,), reference=reference, gpu="A100", effort=0.3)
    failure = json.loads(json.dumps(report.to_dict()))["checks"]["reference"]["failures"][0]
    assert "only the autotune configuration B=32" in failure["pattern"]
    assert failure["origin"]["source"].startswith("tl.store") and failure["origin"]["gpu"] == "A100"
    assert failure["origin"]["program"] == [0, 0, 0] and "B=32" in failure["message"]
    assert report.debug().launches[0].arguments["B"] == 32
    with pytest.raises(wb.UnsupportedError, match="races did not fail"):
        report.debug("races")


def test_origins_of_outputs_and_gradients():
    found = debug("").origin((0, 2, 40, -1))
    assert (found.launch.kernel, found.launch.grid, found.program) == (
        "kernel",
        (5, 3, 1),
        (2, 2, 0),
    )
    assert Path(module.__file__).read_text().splitlines()[found.line - 1].strip() == found.source
    both = wb.debug(Double, (X, X.clone()), reference=lambda x, other: 2 * x + other)
    assert both.origin((0, 0, 0, 0)) is None  # PyTorch added to it.
    assert both.origin((0, 0, 69, 0), output=1).launch == both.launches[1]
    assert "gradient of 'x'" in repr(both) and "1.5 times" in repr(both)
    assert wb.debug(lambda x: module.double(x)[0].mT, (X,)).origin((1, 0, 69)).program == (4, 1, 0)
    assert wb.debug(lambda x: module.double(x).half(), (X,)).origin((0, 1, 0, 0)).program == (
        0,
        1,
        0,
    )
    assert wb.debug(lambda x: module.double(x).add_(1), (X,)).origin((0, 1, 0, 0)) is None


def test_each_variable_has_a_value_for_each_assignment():
    (launch,) = debug("").launches
    values, tile = launch.values((4, 1)), np.pad(X[0, 1, 64:].numpy(), ((0, 10), (0, 0)))
    assert (
        np.array_equal(values["v"], [tile]) and values["turn"] == [0, 1] and values["head"] == [1]
    )
    assert np.allclose([each[:6] for each in values["total"]], [n * tile[:6] for n in range(3)])
    assert np.array_equal(values["twice.doubled"][1], 2 * tile)
    assert np.array_equal(launch.arguments["x"], X) and launch.arguments["n"] == 70


@pytest.mark.parametrize(
    ("fault", "source"), [("overflow", "huge = "), ("masked", "total += low - low")]
)
def test_the_first_nonfinite_is_one_that_reaches_the_output(fault, source):
    found = (debugger := debug(fault)).first_nonfinite
    assert found.source.startswith(source) and found.program == (1, 0, 0)
    assert "first made by program (1, 0)" in repr(debugger) and debug("").first_nonfinite is None


def test_pytorch_code_shows_its_lines_and_the_first_nan_of_the_backward():
    def safe_root(x):
        ignored = x.log()
        root = x.sqrt()
        return torch.where(x > 0, root, 0) + ignored.detach().nan_to_num()

    debugger = wb.debug(safe_root, (torch.tensor([-1.0, 4.0]),))
    found = debugger.first_nonfinite
    assert (found.launch, found.program, found.source) == (None, None, "root = x.sqrt()")
    assert "gradient of root" in repr(debugger) and not debugger.launches
    backward = wb.debug(lambda x: x.sqrt(), (torch.zeros(2),)).first_nonfinite
    assert "x.sqrt()" in backward.source
    assert "cannot be seen" in repr(wb.debug(lambda x: x + 1, (np.ones(2),)))


def test_a_kernel_that_faults_races_or_never_ends_still_opens(monkeypatch):
    monkeypatch.setattr(session, "_MOST_WORK", 2**24)
    monkeypatch.setattr(stepping, "MOST_STEPS", 1000)
    for fault, words, drawn in (
        ("overrun", "loads outside 'x'", "out of bounds"),
        ("race", "which program (0, 0) writes", "It races with program"),
        ("endless", "does not end", "Only the first"),
    ):
        debugger = debug(fault)
        assert words in debugger._repr_mimebundle_()["text/plain"]
        assert drawn in debugger._panels[0]._variables.value
        debugger.close()
    assert "v" in debug("overrun").launches[0].values(0)


def test_what_does_not_exist_gets_the_range():
    debugger = debug("")
    for ask, words in (
        (lambda: debugger.launches[0].values((5, 0)), r"\(0, 0, 0\) to \(4, 2, 0\)"),
        (lambda: debugger.origin(3), r"to \(0, 2, 69, 7\)"),
        (lambda: debugger.origin((0, 0, 0, 0), 1), "0 to 0"),
    ):
        with pytest.raises(IndexError, match=words):
            ask()


def test_it_follows_an_edit_at_the_same_place_and_changes_nothing(kernel):
    text = Path(module.__file__).read_text()
    kernel.quiet(text + "\nx = torch.ones(1, 3, 70, 8); state = torch.get_rng_state()")
    kernel.run("d = wb.debug(double, (x,), {'fault': 'factor'}, reference=lambda x: 2 * x); d")
    kernel.quiet(
        "program, _ = d._panels; program._program._fields[0].value = 3; old = program._line.value"
    )
    assert kernel.run("'Pattern' in d._said.value or 'here' in d._said.value") == "True"
    kernel.quiet("# <b>\n" + text.replace("total *= 1.5", "total *= 1  # <i>"))
    assert kernel.run("'as expected' in d._said.value, program._program.value") == "(True, (3, 0))"
    assert (
        kernel.run("program._line.value.source == old.source, '&lt;i&gt;' in program._source.value")
        == "(True, True)"
    )
    assert kernel.run("torch.equal(state, torch.get_rng_state()), x.grad") == "(True, None)"


def test_a_failure_opens_with_the_upstream_gradient_that_it_had():
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x * x)[1])
        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0])

    report = wb.check(Square, (torch.linspace(0.1, 1, 40),), reference=torch.square, effort=0.1)
    assert report["gradient"].message.partition(" in the reference")[0] in repr(report.debug())
