"""What an open dashboard costs a call, and how it copes with many ops and large arrays."""

import numpy as np

import workbench as wb
from benchmarks.timing import best, functions, report, statement


def run() -> None:
    x = np.ones(8, np.float32)
    with wb.Workbench() as plain, wb.Workbench() as watched:
        ops = [bench.op(lambda x: x + 1, name="add_one") for bench in (plain, watched)]
        ops[0](x)
        board = watched.dashboard()
        rivals = {
            "without": statement("f(x)", f=ops[0], x=x),
            "with": statement("f(x)", f=ops[1], x=x),
        }
        report("A call, and a dashboard on its workbench", best(rivals, 2000, 500), {"with": 1.05})

        for index in range(1000):
            watched.op(lambda x: x, name=f"op_{index}")(x)
        redraws = {
            "repr(wb.registry)": lambda: repr(watched.registry),
            "redraw": lambda: board._draw(idle=True),
        }
        report("With 1,000 ops and holders", best(functions(redraws), 1, 10))

    with wb.Workbench() as bench:
        scale = bench.op(lambda x, *, k=2.0: k * np.tanh(x), name="scale")
        scale.backward(lambda grad, out, x, *, k: grad * (k - out * out / k))
        large = np.linspace(-3, 3, 16 * 2**20, dtype=np.float32)
        scale.example(large)
        panel, ones = wb.playground(scale)._panel, np.ones_like(large)
        plays = {
            "op.vjp and its pullback": lambda: scale.vjp(large)[1](ones),
            "a slider's move": panel._run,
        }
        report("The playground on 16M elements", best(functions(plays), 1, 5))
