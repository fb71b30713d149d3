"""What capturing and recording cost a real model."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import workbench as wb
from benchmarks.timing import report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextlib.contextmanager
def captured() -> Iterator[Any]:
    with wb.Workbench():
        yield wb.capture(LlamaRMSNorm)


@contextlib.contextmanager
def recording() -> Iterator[Any]:
    with captured() as norm, wb.record(norm, limit=1):
        yield norm


def run() -> None:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.arange(32)[None]
    rivals = {"plain": contextlib.nullcontext, "captured": captured, "recording": recording}
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for name, setting in list(rivals.items()) * 100:
        with setting(), torch.no_grad():
            model(ids)  # It also reaches the limit of the recording.
            start = time.perf_counter()
            model(ids)
            times[name].append(time.perf_counter() - start)
    # The machine's speed drifts by more than these targets, so each is taken against its own round.
    plain = np.array(times["plain"])
    medians = {name: np.median(each / plain) * np.median(plain) for name, each in times.items()}
    targets = {"captured": 1.02, "recording": 1.05}
    report("SmolLM2-135M on 32 tokens, with its 61 norms captured", medians, targets)
