"""C++ rebuilds cost only their libraries, which stay mapped."""

import gc
import os

import numpy as np
import psutil
from _common import memory, require_no_native_objects, scaled

import workbench as wb

REBUILDS, WARM_UP = scaled(200), 22  # An op keeps 20 revisions.
KERNEL = "void kernel(wb::In<float> x, wb::Out<float> y) {{ y[0] = x[0] + {}; }}"


def libraries():
    """A kernel's file is deleted once it is loaded."""
    maps = psutil.Process().memory_maps()
    return sum(each.rss for each in maps if ".so" in each.path and not os.path.exists(each.path))


def soak():
    with wb.Workbench():
        shift = wb.op(lambda x: x, name="shift")
        shift.infer(lambda x: x)
        for index in range(WARM_UP + REBUILDS):
            if index == WARM_UP:
                mapped = libraries()  # First, since psutil takes memory of its own.
                resident = memory()
            if index % 10 == 0:
                gc.collect()  # Or dead revisions pile up, and leave free space that stays resident.
            shift.cpp(KERNEL.format(index))
            assert shift(np.zeros(1, np.float32)) == index
        return memory() - resident, libraries() - mapped


total, mapped = soak()
print(
    f"{REBUILDS} rebuilds: {mapped / REBUILDS / 1024:.0f} KB of library each, and {(total - mapped) / 2**20:.2f} MB besides in all"
)
assert mapped > 0 and total - mapped < 2 * 2**20
require_no_native_objects()
