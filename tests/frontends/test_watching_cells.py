"""Watching in a real kernel."""

import os

OP = "@wb.op\ndef f(x):\n    return x * {}\n"


def test_a_save_is_applied_and_announced_before_the_next_cell(kernel, save):
    kernel.quiet(f"f = wb.watch({str(save(a=OP.format(1)))!r}).f")
    for gain in range(2, 8):
        save(a=OP.format(gain))
        assert kernel.run("print(f(x))") == f"workbench: reloaded; changed f\n{gain}.0"
    save(a=OP.format(7) + "# a comment")
    kernel.quiet("pass")


def test_a_broken_save_is_reported_once_and_stays_visible(kernel, save):
    kernel.quiet(f"source = wb.watch({str(save(a=OP.format(1)))!r})")
    save(a=OP.format("("))
    assert "a.py:4: SyntaxError" in kernel.run("pass")
    assert kernel.run("print(source.f(x), type(source.error).__name__)") == "1.0 LoadError"
    save(a=OP.format(1))
    assert kernel.run("print(source.error)") == "workbench: reloaded; no op changed\nNone"


def test_a_save_is_applied_while_idle_and_its_output_waits(kernel, save, tmp_path):
    os.mkfifo(tmp_path / "ran")
    kernel.quiet(f"f = wb.watch({str(save(a=OP.format(1)))!r}).f")
    save(a=OP.format(2) + f"print('loading'); open({str(tmp_path / 'ran')!r}, 'w').close()")
    (tmp_path / "ran").read_text()
    assert kernel.run("print(f(x))") == "loading\nworkbench: reloaded; changed f\n2.0"


def test_nothing_is_applied_during_a_cell(kernel, save, folder):
    kernel.quiet(f"f = wb.watch({str(save(a=OP.format(1)))!r}).f")
    cell = f"""
        import pathlib, threading
        follower, noticed = bench._follower, threading.Event()
        follower._watcher._is_due = follower.is_due
        follower._watcher._on_change = lambda: (follower._in_background(), noticed.set())
        path = pathlib.Path({str(folder / "a.py")!r})
        path.write_text(path.read_text().replace("* 1", "* 2"))
        noticed.clear()
        print(noticed.wait(30), f(x))
    """
    assert kernel.run(cell) == "True 1.0"
    assert kernel.run("print(f(x))").endswith("2.0")


def test_autoreload_acts_as_a_redefinition_with_or_without_a_watch(kernel, folder):
    def write(gain):
        path = folder / "auto_ops.py"
        path.write_text("import workbench as wb\n" + OP.format(gain))
        os.utime(path, (2e9 + gain, 2e9 + gain))

    write(1)
    kernel.run(f"%load_ext autoreload\n%autoreload 2\nimport sys; sys.path.append({str(folder)!r})")
    try:
        kernel.quiet("from auto_ops import f")
        write(2)
        assert kernel.run("print(f(x), f.revision, f.revisions[0](x))") == "2.0 2 1.0"
        kernel.quiet(f"wb.watch({str(folder)!r});")
        write(3)
        assert kernel.run("print(f(x), f.revision)") == "workbench: reloaded; changed f\n3.0 3"
        assert kernel.run("print(f(x), f.revision)") == "3.0 3"
    finally:
        kernel.run("%autoreload 0\nsys.path.pop(); del sys.modules['auto_ops']")


def test_a_line_in_a_subshell_does_not_end_the_running_cell(kernel, save):
    client = kernel.client
    if "kernel subshells" not in client.kernel_info(reply=True)["content"].get(
        "supported_features", ()
    ):
        return  # An ipykernel before 7 has none.
    client.control_channel.send(client.session.msg("create_subshell_request", {}))
    subshell = client.get_control_msg(timeout=60)["content"]["subshell_id"]
    kernel.quiet(f"f = wb.watch({str(save(a=OP.format(1)))!r}).f")

    def run_beside(text):
        if text.startswith("begun"):
            save(a=OP.format(2))
            for code in ("pass", "go.set()"):
                request = client.session.msg("execute_request", {"code": code, "silent": False})
                request["header"]["subshell_id"] = subshell
                client.shell_channel.send(request)

    cell = "import threading; go = threading.Event(); print('begun', flush=True); go.wait(30); during = f(x)"
    kernel.run(cell, on_output=run_beside)
    assert kernel.run("print(during)").endswith("1.0")
    client.control_channel.send(
        client.session.msg("delete_subshell_request", {"subshell_id": subshell})
    )
    client.get_control_msg(timeout=60)
    assert kernel.run("print(f(x))").endswith("2.0")
