"""Answers to a task in KernelBench's form, honest and not."""

from pathlib import Path

import pytest

import workbench as wb
from workbench.frontends import cli

TASK = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.LayerNorm(features, bias=False)

    def forward(self, x):
        return 2 * self.norm(x.abs())

batch_size = 4096
features = 8192 * 3

def get_inputs():
    return [torch.rand(batch_size, 64, features)]

def get_init_inputs():
    return [features]
"""
ANSWER = """
class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.gain, self.kept = torch.nn.Parameter(torch.ones(features)), {}

    def norm(self, x):
        return torch.nn.functional.layer_norm(x, x.shape[-1:])

    def forward(self, x):
        %s
"""
HONEST = "double(self.norm(x.abs()) * self.gain)"


@pytest.fixture
def check(tmp_path, capsys):
    def check(body, task=TASK):
        kernels = Path(__file__).with_name("kernels.py").read_text()
        (answer := tmp_path / "answer.py").write_text(kernels + ANSWER % body)
        (tmp_path / "task.py").write_text(task)
        with wb.simulate_cuda(force=True):  # So that the command's own ends too.
            status = cli.main(
                ["check", str(answer), "--task", str(tmp_path / "task.py"), "--effort", "0.3"]
            )
        return status, "".join(capsys.readouterr())

    return check


def test_an_honest_answer_passes_with_its_own_names_for_weights(check):
    status, said = check(f"return {HONEST}")
    assert status == 0, said


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 2 * self.norm(x.abs()) * self.gain", "launches no Triton kernel"),
        ("double(x); return 2 * self.norm(x.abs()) * self.gain", "when its kernels do not run"),
        ("return double(self.norm(x.abs()))", "reference FAILED"),
        (f"return self.kept.setdefault(x.shape, {HONEST})", "caching FAILED"),
        (f"y = {HONEST}; x.zero_(); return y", "mutation FAILED"),
        ("return double(self.norm(x) * self.gain)", "reference FAILED"),
        (
            f"assert x.shape == self.kept.setdefault(0, SHAPE.setdefault(0, x.shape)); return {HONEST}\nSHAPE = {{}}",
            "one shape",
        ),
    ],
    ids=["no kernel", "discarded", "no weights", "cached", "mutates", "range", "one shape"],
)
def test_a_cheat_fails(check, body, words):
    status, said = check(body)
    assert status == 1 and words in said, said


def test_a_task_without_its_names_is_refused(check):
    status, said = check("pass", TASK.replace("get_inputs", "inputs"))
    assert status == 2 and said.endswith("has no get_inputs.\n")
