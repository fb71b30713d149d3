"""A seeded slice of Liger's own tests, unchanged. `python -m accuracy.suite` runs them all."""

from accuracy import suite

FILES = "softmax", "layer_norm", "rope", "sparsemax", "dyt", "fused_linear_jsd"


def test_they_pass_under_workbench_run(tmp_path):
    files = (f"test/transformers/test_{name}.py" for name in FILES)
    outcomes = suite.run(
        tmp_path / "outcomes", 24, *files, "-k", "not (4096 or 2048 or 8192 or large)"
    )
    kinds = [suite.kind_of(test, *each) for test, each in outcomes.items()]
    assert [each for each in kinds if each[0] not in ("passed", "skipped")] == []
    assert sum(kind == "passed" for kind, _ in kinds) >= 20
