"""What capturing and recording cost a real model."""

import itertools
import time

import numpy as np
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import workbench as wb
from benchmarks.timing import report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run() -> None:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.arange(32)[None]
    norms = [each for each in model.modules() if type(each) is LlamaRMSNorm]
    # The machine's speed drifts by more than the targets. With a class for each rival, their
    # passes can follow each other at once, and each is taken against the plain one of its round.
    classes = {
        name: type(name, (LlamaRMSNorm,), {"forward": LlamaRMSNorm.forward})
        for name in ("plain", "captured", "recording")
    }
    times: dict[str, list[float]] = {name: [] for name in classes}
    with wb.Workbench(), torch.no_grad():
        wb.capture(classes["captured"])
        with wb.record(wb.capture(classes["recording"]), limit=1) as calls:
            for name in itertools.chain(*list(itertools.permutations(classes)) * 50):
                for norm in norms:
                    norm.__class__ = classes[name]
                start = time.perf_counter()
                model(ids)
                times[name].append(time.perf_counter() - start)
    assert calls[0].count == len(norms) * len(times["recording"])
    plain = np.array(times["plain"])
    medians = {name: np.median(each / plain) * np.median(plain) for name, each in times.items()}
    targets = {"captured": 1.02, "recording": 1.05}
    report("SmolLM2-135M on 32 tokens, with its 61 norms captured", medians, targets)
