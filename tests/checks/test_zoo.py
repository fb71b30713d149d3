"""Every faulty op is caught by the right check, and no correct op raises an alarm."""

from pathlib import Path

import pytest

import workbench as wb

RIGHT, WRONG = (
    wb.Workbench().load(Path(__file__).parent / f"zoo/{kind}_ops.py").ops
    for kind in ("right", "wrong")
)


@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_op_passes(name):
    wb.check(RIGHT[name], reference=RIGHT[name].reference).raise_if_failed()


@pytest.mark.parametrize("name", WRONG)
def test_a_faulty_op_is_caught(name):
    op = WRONG[name]
    check, words = op.expected
    result = wb.check(op, reference=op.reference)[check]
    assert result.status == "failed"
    assert words in result.message
