"""Editing in a real kernel."""

import pytest

KERNEL = "@wb.op\ndef f(x):\n    return x * {}\n"
RULE = "@f.backward\ndef _(grad, out, x):\n    return grad * {}\n"
USE = "f(x);\n"
STATE = "print(f.revision, f(x), f.vjp(x)[1](x))"


def test_import_and_definition_in_the_first_cell(python):
    program = f"""
        from jupyter_client.manager import run_kernel
        with run_kernel(stderr=-3) as client:
            for cell in ["import workbench as wb\\n" + {KERNEL.format(2) + "f(1)" + chr(10) + RULE.format(2)!r},
                         "%load_ext workbench\\nprint(f.revision)"]:
                client.execute_interactive(cell)
    """
    assert python(program) == "1"


@pytest.mark.parametrize("between", ["", USE])
def test_one_run_makes_one_revision_and_none_if_nothing_changed(kernel, between):
    cell = KERNEL.format(2) + between + RULE.format(2)
    kernel.quiet(cell, "first = f", cell, "# a comment\n" + cell)
    assert kernel.run(STATE) == "1 2.0 2.0"
    kernel.quiet(KERNEL.format(3) + between + RULE.format(3))
    assert kernel.run(STATE + "; print(f is first, len(f.revisions))") == "2 3.0 3.0\nTrue 2"


def test_a_new_kernel_never_meets_its_predecessors_own_rule(kernel):
    kernel.quiet(KERNEL.format(2) + RULE.format(2))
    kernel.run(KERNEL.format(3) + "f.vjp(x)\n" + RULE.format(2), fails="UnsupportedError")


@pytest.mark.parametrize("gain", [2, 3])
def test_a_rule_deleted_from_its_cell_is_gone_at_once(kernel, gain):
    kernel.quiet(KERNEL.format(2) + "@f.infer\ndef _(x):\n    return x.replace(shape=(9,))")
    kernel.quiet(KERNEL.format(gain) + USE, USE)


def test_a_failing_cell_deletes_no_rule(kernel):
    kernel.quiet(KERNEL.format(2) + RULE.format(2))
    kernel.run(KERNEL.format(2) + "1 / 0", fails="ZeroDivisionError")
    shown = kernel.run(
        KERNEL.format(3) + USE + "1 / 0\n" + RULE.format(3), fails="ZeroDivisionError"
    )
    assert "the earlier kernel and rules stay" in shown
    assert kernel.run(STATE) == "1 2.0 2.0"
    kernel.run(KERNEL.format(4) + RULE.format(4) + "1 / 0", fails="ZeroDivisionError")
    assert kernel.run(STATE) == "3 4.0 4.0"


def test_a_rule_from_another_cell_stays_and_warns_once(kernel):
    kernel.quiet(KERNEL.format(2), RULE.format(2), KERNEL.format(2), "f.vjp(x)[1](x);")
    kernel.quiet(KERNEL.format(3), USE)
    assert "backward rule is older than its kernel" in kernel.run(STATE)
    assert kernel.run(STATE) == "3 3.0 2.0"
    kernel.quiet(KERNEL.format(4), RULE.format(2))
    assert kernel.run(STATE) == "4 4.0 2.0"
    assert "no longer fits" in kernel.run("@wb.op\ndef f(y):\n    return y")
    kernel.run("f.vjp(x)", fails="UnsupportedError")


def test_defining_a_name_twice_in_a_cell_warns(kernel):
    assert "defined twice" in kernel.run(KERNEL.format(2) + USE + KERNEL.format(3))
    assert kernel.run("print(f.revision, f(x))") == "1 3.0"


def test_rebinding_makes_a_revision_and_old_ones_keep_their_bindings(kernel):
    kernel.quiet("K = 2\ndef helper(x):\n    return x * K", KERNEL.format("helper(x)"))
    assert kernel.run("K = 3\nprint(f(x))") == "3.0"
    kernel.quiet("def helper(x):\n    return x * K * 10", "unrelated = 1", "K = 3")
    assert kernel.run("print(*(r(x) for r in f.revisions))") == "2.0 3.0 30.0"
    assert "-K = 2\n+K = 3" in kernel.run("f.diff(1, 2)")


@pytest.mark.parametrize("rebind", ["K = 3", "K = 4"])
def test_a_rollback_lasts_until_a_binding_is_defined_again(kernel, rebind):
    kernel.quiet("K = 2", KERNEL.format("K"), "K = 3", "f.rollback();", "unrelated = K")
    assert kernel.run("print(f.revision, f(x))") == "1 2.0"
    kernel.quiet(rebind)
    assert kernel.run("print(f.revision, f(x) == K)") == "3 True"


def test_state_and_called_ops_are_shared_between_revisions(kernel):
    define = """
        @wb.op
        def outer(x):
            global calls
            calls += 1
            log.append(calls)
            return f(x) + {}
    """
    kernel.quiet("calls, log = 0, []", KERNEL.format(1), define.format(0), "outer(x);")
    kernel.quiet(define.format(0), define.format(100), KERNEL.format(5), "calls += 10")
    shown = kernel.run("print(outer.revisions[0](x), outer(x), outer.revision, calls, log)")
    assert shown == "5.0 105.0 2 13 [1, 12, 13]"


def test_a_pinned_holder_keeps_bindings_through_methods_and_bases(kernel):
    kernel.quiet(
        """
        K = 2
        class Base:
            def gain(self):
                return K
        @wb.op
        class Gain(Base):
            calls = 0
            def gain(self):
                return super().gain() * K
            def execute(self, x):
                self.calls += 1
                return x * self.gain() + self.calls * isinstance(self, Base)
        """,
        "pinned = Gain.holder().pin(); pinned(x);",
        "K = 10",
    )
    assert kernel.run("print(pinned(x), Gain(x), Gain.revisions[0](x))") == "6.0 101.0 5.0"


def test_running_a_class_cell_again_keeps_the_instance(kernel):
    cell = "@wb.op\nclass C:\n    n = 0\n    def execute(self, x):\n        self.n += 1\n        return x * self.n\n"
    kernel.quiet(cell + "C(x);", cell + "C(x);")
    assert kernel.run("print(C(x), C.revision)") == "3.0 1"


def test_an_instance_is_renewed_with_the_classes_of_its_state(kernel):
    cell = """
        class State: ...
        @wb.op
        class C:
            def __init__(self): self.state = State()
            def execute(self, x): return x * isinstance(self.state, State)
    """
    kernel.quiet(cell, "C(x);", cell)
    assert kernel.run("print(C(x), C.revision)") == "1.0 2"


def test_examples_do_not_pile_up(kernel):
    example = "f.example(np.random.rand({}))\n"
    kernel.quiet(KERNEL.format(2) + example.format(1), KERNEL.format(3) + example.format(2) * 2)
    kernel.quiet(example.format(3), example.format(3), KERNEL.format(4))
    card = kernel.run("f")
    assert [card.count(f"({n},)") for n in (1, 2, 3)] == [0, 2, 1]


def test_running_a_hooks_cell_again_replaces_it(kernel):
    hook = "@wb.on_reset\ndef {}():\n    print({!r})\n"
    anonymous = hook.format("_", "a") + hook.format("_", "b")
    kernel.quiet(anonymous, anonymous, hook.format("named", "old"), hook.format("named", "new"))
    for _ in range(2):
        assert kernel.run("wb.reset()").split() == ["a", "b", "new"]


def test_another_thread_commits_a_running_cells_draft(kernel):
    kernel.quiet(KERNEL.format(2), "from concurrent.futures import ThreadPoolExecutor as Pool")
    assert kernel.run(KERNEL.format(3) + "print(Pool(1).submit(f, x).result())") == "3.0"


def test_a_cell_inside_a_magic_is_a_run_too(kernel):
    kernel.quiet(
        KERNEL.format(2) + RULE.format(2), "", "%%capture\n" + KERNEL.format(3) + RULE.format(3)
    )
    assert kernel.run(STATE) == "2 3.0 3.0"


def test_help_and_completion(kernel):
    kernel.quiet(
        '@wb.op\ndef softsign(x, *, scale: float = 1.0):\n    "Squash x."\n    return x',
        "softsign?",
    )
    page = kernel.reply["payload"][0]["data"]["text/plain"]
    assert "softsign(x, *, scale: float = 1.0)" in page and "Squash x." in page
    for typed in ("wb.registry.soft", "wb.registry['soft"):
        assert any("softsign" in match for match in kernel.complete(typed))


def test_an_interrupt_and_the_debugger_land_in_the_kernel(kernel):
    # Another thread prints. An interrupt inside print can make Python take ipykernel's sending
    # thread for dead (bpo-45274), and messages are garbled from then on.
    kernel.quiet("""
        import os, threading
        reader, writer = os.pipe()
        threading.Thread(target=lambda: os.read(reader, 1) and print("spinning", flush=True)).start()
        @wb.op
        def spin(x):
            os.write(writer, b"!")
            while True:
                pass
    """)

    def interrupt(text):
        if text.startswith("spinning"):
            kernel.manager.interrupt_kernel()

    assert "in op 'spin', revision 1" in kernel.run(
        "spin(x)", fails="KeyboardInterrupt", on_output=interrupt
    )
    where = "import sys, traceback; print(traceback.extract_tb(sys.last_traceback)[-1].name)"
    assert kernel.run(where) == "spin"
