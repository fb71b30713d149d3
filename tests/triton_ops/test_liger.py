"""Liger's kernels, as they are installed, against plain PyTorch."""

import pytest

from accuracy import liger


@pytest.mark.parametrize(
    "module", ["softmax", "layer_norm", "rms_norm", "swiglu", "rope", "cross_entropy"]
)
def test_it_has_only_its_known_faults(module):
    report = liger.check(name := liger.find([module])[0])
    assert report.status == ("failed" if name in liger.REAL else "passed"), repr(report)
    assert report.failed == liger.REAL.get(name, []), repr(report)
    assert report["gradient"].status != "skipped" and report["races"].status == "passed"
