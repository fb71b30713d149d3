"""Keys, which stand in a PyTorch graph for all of a call but its tensors.

A key has a digest of the schema and the infer rule in it and none of the kernel, so a compiled
graph, in memory or on disk, is used again exactly when it still holds.
"""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.exports.calls import Call
from workbench.exports.torch.passes import Passes


@dataclass
class Site:
    function: Passes
    outline: str
    call: Call
    #: The places of the tensors that are written to.
    mutated: list[int]

    def merge(self, written: Sequence[Any], read: Sequence[Any]) -> list[Any]:
        tensors = list(read)
        for index in sorted(self.mutated):
            tensors.insert(index, written[self.mutated.index(index)])
        return tensors


class _Latest(threading.local):
    #: The length of each output of this thread's last forward op, which a flat list cannot tell.
    counts: list[int]


by_key: "weakref.WeakValueDictionary[str, Site]" = weakref.WeakValueDictionary()
latest = _Latest()


def key_for(function: Any, outline: str, call: Call, mutated: list[int], mark: str) -> str:
    key = f"{function._number} {outline[:16]} {call.key()[:20]}{mark}"
    site = by_key.setdefault(key, Site(function, outline, call.kept(), mutated))
    if mark or torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        function._traced_sites[key] = site  # A graph may ask for it at any time.
    else:
        function._recent_sites.append(site)
    return key
