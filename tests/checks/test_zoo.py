"""Every faulty op is caught by the right check, and no correct op raises an alarm."""

import os
from pathlib import Path

import pytest

import workbench as wb

PLAIN, REFERENCED, WRONG = (
    wb.Workbench().load(Path(__file__).parent / f"zoo/{kind}_ops.py").ops
    for kind in ("right", "referenced", "wrong")
)
RIGHT = {**PLAIN, **REFERENCED}
SEEDS = range(5 if os.environ.get("WORKBENCH_SWEEP") else 1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_op_passes(name, seed):
    wb.check(RIGHT[name], seed=seed).raise_if_failed()


def test_a_norm_over_one_value_may_cancel_in_half_precision(check_only):
    assert check_only(RIGHT["rms_norm"], "precision", seed=4).status == "passed"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", WRONG)
def test_a_faulty_op_is_caught(check_only, name, seed):
    op = WRONG[name]
    check, words = op.expected
    result = check_only(op, check, seed=seed)
    assert result.status == "failed"
    assert words in result.message
