import ctypes
import faulthandler
import gc
import os
import signal
import sys
from pathlib import Path

import psutil

from workbench import _native

SHARE = float(sys.argv[1])
faulthandler.dump_traceback_later(300 + 2700 * SHARE, exit=True)  # A hang fails, and says where.
signal.signal(signal.SIGINT, signal.default_int_handler)


def scaled(count, least=2):
    return max(least, round(count * SHARE))


def memory():
    """Resident bytes, once all that can be given back has been."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    return psutil.Process().memory_info().rss


class _Statistics(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def heap():
    """The bytes that glibc's malloc has handed out, mapped or not."""
    function = ctypes.CDLL(None).mallinfo2
    function.restype = _Statistics
    fields = function().fields
    return fields[4] + fields[7]


def require_no_native_objects():
    gc.collect()
    assert not any(_native.living_objects().values()), _native.living_objects()
    print("native objects left: 0")


def save_ops(version, folder="ops"):
    """Kernels, rules and a helper in three files, all of which must be of one version."""
    Path(folder).mkdir(exist_ok=True)
    head = "import numpy as np, workbench as wb, _helper\n"
    for name, text in {
        "_helper": f"VERSION = {version}",
        "a": f"""{head}
@wb.op
def up(x): return np.full(1 + {version} % 3, x[0] + {version} + _helper.VERSION)
up.infer(lambda x: x.replace(shape=(1 + {version} % 3,)))
up.backward(lambda grad, out, x: np.full_like(x, {version}))
""",
        "b": f"""{head}
@wb.op
class down:
    calls = 0
    def execute(self, x):
        self.calls += 1
        return x[:1] - {version} - _helper.VERSION
    def infer(self, x): return x.replace(shape=(1,))
    def serialize(self): return str(self.calls).encode()
    def deserialize(self, data): self.calls = int(data)
""",
    }.items():
        Path(folder, "saving").write_text(text)
        os.replace(Path(folder, "saving"), Path(folder, f"{name}.py"))
    return folder
