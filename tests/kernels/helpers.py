"""An op to give C++ kernels to."""

import numpy as np

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def cpp(value, head="wb::In<T> x, wb::Out<T> y, double k", before=""):
    return f"template <class T>\nvoid kernel({head}) {{\n  {before}\n  for (int64_t i = 0; i < x.size; ++i) y[i] = {value};\n}}\n"


def define(bench, sign=1):
    op = bench.op(lambda x, *, k=2.0: sign * k * x, name="gain")
    op.infer(lambda x: x)
    return op
