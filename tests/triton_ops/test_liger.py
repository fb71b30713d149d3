"""Liger's kernels, as they are installed, against plain PyTorch."""

import pytest

from accuracy import liger
from accuracy.real_faults import LIGER


@pytest.mark.parametrize(
    "module", ["softmax", "layer_norm", "rms_norm", "swiglu", "rope", "cross_entropy"]
)
def test_it_has_only_its_known_faults(module):
    status, details = liger.judge(name := liger.find([module])[0])
    assert status == ("real fault" if name in LIGER else "passed"), details
