"""A function that makes valid calls, for ops whose arguments have to fit together."""

import re

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.usefixtures("bench")


def page_sums(cache, table, lengths):
    return np.array([cache[row].ravel()[:n].sum() for row, n in zip(table, lengths, strict=True)])


def paged(pages_for):
    def op(cache, table, lengths):
        totals, page = np.zeros(len(table), cache.dtype), cache.shape[1]
        for row, n in enumerate(lengths):
            for at in range(pages_for(n, page)):
                totals[row] += cache[table[row, at], : n - at * page].sum()
        return totals

    return op


def calls(batch=3, width=2, page=(4, 16), spare=range(1, -1, -1)):
    table = np.random.permutation(batch * width).reshape(batch, width)
    return np.random.randn(batch * width, page), table, np.full(batch, width * page - spare)


def test_the_right_op_passes_and_each_parameter_varies():
    report = wb.check(paged(lambda n, page: -(-n // page)), inputs=calls, reference=page_sums)
    assert report.ok, report
    assert re.search(r"cache \(\d+ to \d+, 4 to 16\)", repr(report))


def test_a_fault_names_the_parameters_that_show_it():
    op = paged(lambda n, page: n // page + 1)
    report = wb.check(op, inputs=calls, reference=page_sums, effort=0.2)
    assert report.failed == ["shape"]
    assert "inputs(batch=1, width=1, page=4, spare=0)" in report["shape"].message


def test_an_op_keeps_its_inputs_function():
    op = wb.op(lambda x: x[:40] + 0, name="first")

    @op.inputs
    def vectors(length=5):
        return {"x": np.random.randn(length)}

    (x,), _ = wb.check(op, reference=np.copy)["reference"].case
    assert x.shape == (41,)


def raises(rows=3):
    return (np.ones(rows) / (1 / (rows - 1)),)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (raises, r"inputs\(rows=1\) raised ZeroDivisionError"),
        (lambda rows=3: np.ones(rows), r"inputs\(rows=3\) returned .*Return a tuple"),
        (lambda rows: (np.ones(rows),), "'rows'.*default"),
        (lambda rows=3: (np.ones(rows),) * 2, r"inputs\(rows=3\) made a call that does not fit"),
        (lambda rows=3: (np.ones((rows, 2)),), r"declines the call that inputs\(rows=3\) made"),
    ],
)
def test_a_bad_function_is_named_with_its_parameters(make, words):
    def vector(x):
        if x.ndim != 1:
            raise ValueError("it takes a vector")
        return x + 1

    with pytest.raises(wb.CallError, match=words):
        wb.check(vector, inputs=make)
