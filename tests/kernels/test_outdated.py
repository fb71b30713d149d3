"""A C++ kernel that no longer matches the Python that it stands in for warns once."""

import pytest

import workbench as wb

from .helpers import X, cpp, define


def test_a_kernel_warns_once_when_an_op_that_it_stands_in_for_changes(kernel):
    ops = """
        inner = wb.op(lambda x: {} * x, name="inner")
        middle = wb.op(lambda x: inner(x), name="middle")
        outer = wb.op(lambda x: helper(x), name="outer")
        outer.infer(lambda x: x)
        def helper(x): return middle(x)
    """
    port = "%%kernel outer\n" + cpp("2 * x[i]", "wb::In<T> x, wb::Out<T> y")
    kernel.quiet(ops.format(2))
    kernel.run(port)
    kernel.quiet(ops.format(2), "assert outer(x) == 2")
    kernel.quiet("inner.infer(lambda x: x);", "assert outer(x) == 2", ops.format(3))
    assert (
        "[outer] its C++ kernel still runs, but is older than the Python kernel of inner"
        in kernel.run("outer(x)")
    )
    kernel.quiet("assert outer(x) == 2", ops.format(4))
    kernel.run(port)
    kernel.quiet("assert outer(x) == 2")


def test_a_script_is_warned_of_such_a_change_before_the_op_is_used(bench, gain):
    outer = bench.op(lambda x, *, k=2.0: gain(x, k=k), name="outer")
    outer.infer(lambda x: x)
    outer.cpp(cpp("k * x[i]"))
    graph = wb.trace(outer, X)
    define(bench, -1)
    with pytest.warns(UserWarning, match="Python kernel of gain"):
        graph(X)
    assert "although it is older than the Python kernel of gain" in repr(outer)
    gain.rollback()
    assert outer(1.0) == 2 and "which is the newer kernel" in repr(outer)


def test_a_file_that_gives_all_three_has_nothing_to_be_warned_of(bench, save):
    text = """
        inner = wb.op(lambda x, *, k=2.0: late(x), name="inner")
        outer = wb.op(lambda x, *, k=2.0: inner(x), name="outer")
        outer.infer(lambda x: x)
        outer.cpp({!r})
        def late(x): return {} * x
    """
    for factor in (2, 3):
        source = bench.load(save(a=text.format(cpp(f"{factor} * x[i]"), factor)))
        assert source.outer(1.0) == factor


@pytest.mark.parametrize("edit", [(3, 1), (2, 5)])
def test_a_file_that_adds_the_same_cpp_to_other_python_warns_once(bench, save, edit):
    text = """
        inner = wb.op(lambda x, *, k=2.0: {} * x, name="inner")
        outer = wb.op(lambda x, *, k=2.0: {} * inner(x), name="outer")
        outer.infer(lambda x: x)
        outer.cpp({!r})
    """
    outer = bench.load(save(a=text.format(2, 1, cpp("2 * x[i]")))).outer
    bench.load(save(a=text.format(*edit, cpp("2 * x[i]"))))
    with pytest.warns(UserWarning, match="older than the Python kernel"):
        assert outer(1.0) == 2
    bench.load(save(a=text.format(*edit, cpp("2 * x[i]")) + "    # A comment."))
    assert outer(1.0) == 2
    bench.load(save(a=text.format(7, 1, cpp("7 * x[i]"))))
    assert outer(1.0) == 7 and "which is the newer kernel" in repr(outer)


def test_a_cell_that_adds_the_same_cpp_to_other_python_warns_once(kernel):
    cell = "f = wb.op(lambda x, *, k=2.0: {} * x, name='f')\nf.infer(lambda x: x)\nf.cpp({!r})"
    same = cpp("2 * x[i]")
    kernel.quiet(
        cell.format(2, same), cell.format(2, same), "assert f(x) == 2", cell.format(3, same)
    )
    assert "older than the Python kernel of f" in kernel.run("f(x)")
    kernel.quiet(cell.format(4, same), f"f.cpp({same!r})", "assert f(x) == 2")
