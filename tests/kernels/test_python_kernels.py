"""`@op.kernel` and `op.use`: which kernel runs, and when one stays or goes."""

import pickle
import warnings

import numpy as np
import pytest

import workbench as wb

X = np.arange(3.0)


def gain(bench, factor=1):
    return bench.op(lambda x, *, bias=0.0: factor * x + bias, name="gain")


def runs(op):
    return op._card().fields["runs"]


def test_the_kernel_added_or_changed_last_runs_unless_the_first_has_changed(bench):
    op = gain(bench)
    op.revision
    two = op.kernel("two")(lambda x: 2 * x)
    op.kernel("three")(lambda x: 3 * x)
    assert two(1) == 2 and op.backends == ["python", "two", "three"]
    assert (
        op(1.0) == 3 and runs(op) == "three, which is the newest kernel; the others are python, two"
    )
    op.kernel("two")(lambda x: 20 * x)
    assert op(1.0) == 20 and [op.on(name)(1.0) for name in op.backends] == [1, 20, 3]
    gain(bench, 5)
    assert op(1.0) == 5
    assert runs(op) == "python, because it has changed since the other kernels were added"


def test_use_lasts_until_none_or_a_change_and_makes_no_revision(bench):
    op = gain(bench)
    op.kernel("two")(lambda x: 2 * x)
    holder, graph, revision = op.holder(), wb.trace(op, X), op.revision
    assert op.use("python") is op and "op.use" in runs(op)
    assert (op(1.0), holder(1.0), graph(X)[1], op.revision) == (1, 1, 1, revision)
    assert pickle.loads(pickle.dumps(op))(1.0) == 1
    assert op.use(None)(1.0) == graph(X)[1] == 2
    op.use("python").kernel("three")(lambda x: 3 * x)
    assert op(1.0) == 3
    op.use("two")
    assert gain(bench, 7)(1.0) == 7
    with pytest.raises(wb.UnsupportedError, match="Did you mean 'three'"):
        op.use("thre")


def test_use_leaves_a_rollback_on_its_old_bindings(bench):
    factor = 2
    op = bench.op(lambda x: factor * x, name="gain")
    op.kernel("other")(lambda x: -x)
    op.revision
    factor = 3
    bench.op(lambda x: factor * x, name="gain").revision
    assert op.rollback().use("python")(1.0) == 2


def test_a_kernel_takes_the_attributes_that_it_names(bench):
    @bench.op
    def mix(a, b=None, *rest, scale: float = 2.0, shift: int = 1):
        return scale * (a + sum(rest)) + shift

    mix.kernel("few")(lambda a, b, rest, shift: a + len(rest) + shift + (b is None))
    assert mix(1.0, None, 1.0, 1.0, shift=10) == 14
    mix.kernel("all")(lambda *arrays, **attrs: np.float64(attrs["scale"] + attrs["shift"]))
    assert mix(1.0, scale=5) == 6


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, y: x, r"fast\(x, y\) does not fit gain\(x, \*, bias\)"),
        (lambda x, *, bais: x, r"fast\(x, \*, bais\) does not fit gain.*Did you mean 'bias'"),
        (lambda: 1, "0 of the op's 1 inputs"),
        (3, "Use it on a function"),
    ],
)
def test_a_kernel_that_does_not_fit_leaves_the_op_as_it_was(bench, function, words):
    op = gain(bench)
    op.revision
    with pytest.raises(wb.DefinitionError, match=words):
        op.kernel("fast")(function)
    assert (op.backends, op.revision) == (["python"], 1)


def test_wrong_options_are_refused(bench):
    with pytest.raises(wb.DefinitionError, match=r'Write @gain.kernel\("a_name"\)'):
        gain(bench).kernel(lambda x: x)
    with pytest.raises(wb.DefinitionError, match="'numpy', 'torch', 'jax'"):
        gain(bench).kernel("fast", arrays="cupy")


def test_a_kernel_from_elsewhere_stays_while_the_parameters_do(bench):
    op = gain(bench)
    op.revision
    op.kernel("two")(lambda x: 2 * x)
    assert gain(bench, 4).backends == ["python", "two"]
    with pytest.warns(UserWarning, match="the two kernel that was attached separately"):
        assert bench.op(lambda x, y: x, name="gain").backends == ["python"]


def test_the_first_kernel_can_be_replaced_until_the_op_is_defined_again(bench):
    op = gain(bench)
    op.kernel("two")(lambda x: 2 * x)
    op.revision
    op.kernel("python")(lambda x: 9 * x)
    assert (op(1.0), op.backends) == (9, ["python", "two"])
    assert gain(bench, 4)(1.0) == 4


def test_a_kernel_warns_of_an_edit_to_a_callee_only_if_it_does_not_follow_it(bench):
    inner = gain(bench)
    copy, caller = (bench.op(lambda x: inner(x) + 1, name=name) for name in ("copy", "caller"))
    copy.kernel("fused")(lambda x: x + 1)
    caller.kernel("other")(lambda x: 1 + inner(x))
    assert copy(1.0) == caller(1.0) == 2
    gain(bench, 5)
    assert caller(1.0) == 6
    with pytest.warns(UserWarning, match="fused kernel still runs, but is older than .* of gain"):
        assert copy(1.0) == 2
    with warnings.catch_warnings(action="error"):
        copy(1.0)


def test_cells_that_rebind_a_helper_or_run_again(kernel):
    define = "@wb.op\ndef f(x):\n    return x\n@f.kernel('own')\ndef _(x):\n    return x"
    kernel.quiet("A = B = 1", define, "@f.kernel('a')\ndef _(x):\n    return A * x")
    kernel.quiet("@f.kernel('b')\ndef _(x):\n    return B * x", "A = 2")
    assert kernel.run("print(f(x), f.revision)") == "2.0 4"
    kernel.quiet("B = 3", define)
    assert kernel.run("print(f(x), f.revision)") == "3.0 5"
    kernel.quiet("f.use('a');", define)
    assert kernel.run("print(f(x))") == "2.0"
    kernel.quiet("@wb.op\ndef f(x):\n    return x")
    assert kernel.run("print(f.backends)") == "['python', 'a', 'b']"


def test_a_failed_check_names_the_kernel(bench):
    op = gain(bench)
    op.kernel("view")(lambda x, *, bias: x + bias if bias else x)
    op.kernel("wrong")(lambda x, *, bias: abs(x) + bias)
    report = wb.check(op, X - 1)
    assert report.failed == ["aliasing", "reference"]
    assert "on the view backend" in report["aliasing"].message
    assert "on the wrong backend" in report["reference"].message


def test_wrong_arguments_say_what_is_taken(bench):
    @bench.op
    class Decay:
        def __init__(self, rate=0.5): ...
        def execute(self, x):
            return x

    op = gain(bench)
    op.backward(lambda grad, out, x: grad)
    graph = wb.trace(op, X)
    for call, words in [
        (lambda: Decay.holder(0.9), r"holder\(rate=...\)"),
        (lambda: op.holder(0.9), "is a function"),
        (lambda: graph(a=X), "takes 1 argument, by position"),
        (lambda: graph.vjp(a=X), "takes 1 argument, by position"),
        (lambda: op.vjp(X)[1](X, X), "takes the gradient"),
        (lambda: graph.vjp(X)[1](), "takes the gradient"),
    ]:
        with pytest.raises(wb.CallError, match=words):
            call()
