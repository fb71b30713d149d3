import collections
import gc
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1]))  # For `accuracy`, and after the installed package.

# Each core has a worker already, and idle threads of these libraries spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # Or it builds a trial for each instruction set.

# A process started in the background inherits an ignored SIGINT.
PRELUDE = """import signal
import numpy as np
import workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


NEED_FRAMEWORKS = {
    "browser",
    "exports",
    "hosted",
    "triton_ops",
    "simulation",
    "standalone",
    "gpu",
    "triton.ipynb",
    "debugging.ipynb",
    "real_model.ipynb",
    "autograd_function.ipynb",
    "pytorch_and_jax.ipynb",
    "onnx_runtime.ipynb",
}
SHARE_NOTHING = {
    "test_checks.py",
    "test_liger.py",
    "test_zoo.py",
    "test_torch_zoo.py",
    "test_soak.py",
    "test_no_false_alarms.py",
}

#: Each of these files checks a long list of ops. Only `make sweep` runs more than one in so many.
SAMPLED = {
    "test_torch_zoo.py": 2,
    "test_checks.py": 2,
    "test_liger.py": 3,
    "test_no_false_alarms.py": 3,
}


def is_left_to_sweep(item, counts):
    if os.getenv("WORKBENCH_SWEEP") or item.path.parent.name == "gpu":
        return False
    return next(counts[item.path, item.name.partition("[")[0]]) % SAMPLED.get(item.path.name, 1)


def pytest_ignore_collect(collection_path, config):
    """`make test` installs no framework, so it must not even import the tests that need one."""
    if config.option.markexpr == "not heavy" and collection_path.name in NEED_FRAMEWORKS:
        return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    counts = collections.defaultdict(itertools.count)
    left = [item for item in items if is_left_to_sweep(item, counts)]
    config.hook.pytest_deselected(items=left)
    items[:] = [item for item in items if item not in left]
    for item in items:
        # A file's tests stay in one process, as do all that need the one wheel.
        if "wheel" in item.name:
            item.add_marker(pytest.mark.xdist_group("wheel"))
        elif item.path.name not in SHARE_NOTHING:
            item.add_marker(pytest.mark.xdist_group(item.path.name))
        if item.path.parent.name == "gpu":
            item.add_marker(pytest.mark.gpu)
        if NEED_FRAMEWORKS & set(item.path.parts[-2:]):
            item.add_marker(pytest.mark.heavy)


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYDEVD_DISABLE_FILE_VALIDATION", "1")  # An older ipykernel would print.
        yield


@pytest.fixture
def check_only():
    """One check's result for an op. The others are waived, which saves their time."""
    import workbench as wb
    from workbench.runtime.examples import CHECK_NAMES

    def run(op, name, *args, **options):
        for other in set(CHECK_NAMES) - {name}:
            op.waive(other, "another check is being tested")
        return wb.check(op, *args, **options)[name]

    return run


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each reset collects garbage, which need not go through all that has been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def python(tmp_path):
    """Runs a program in a fresh process, and requires a clean exit with nothing on stderr."""

    def run(program, *arguments):
        script = tmp_path / "programs" / "program.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(PRELUDE + textwrap.dedent(program))
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=120, cwd=script.parent
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ops").mkdir()
    return tmp_path / "ops"


@pytest.fixture
def save(folder):
    """Writes files whose timestamps never change. A text of None deletes its file."""

    def write(**texts):
        for name, text in texts.items():
            path = folder / (name.replace("_in_", "/") + ".py")
            if text is None:
                path.unlink()
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                "import numpy as np, workbench as wb\n" + textwrap.dedent(text).lstrip()
            )
            os.utime(path, (1e9, 1e9))
        return folder

    return write


@pytest.fixture
def use_stored():
    """Opens a pickle that a release made. It holds bytecode, so another Python has to refuse it."""

    def run(path, use):
        if path.stem.endswith(f"python3.{sys.version_info.minor}"):
            use(pickle.loads(path.read_bytes()))
        else:
            with pytest.raises(ImportError, match="Open it with that version"):
                pickle.loads(path.read_bytes())

    return run


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory, pytestconfig):
    """The Python of an environment with only a wheel, built from an sdist of what git tracks."""
    folder, root = tmp_path_factory.mktemp("wheel"), pytestconfig.rootpath
    tracked = subprocess.check_output(["git", "ls-files"], cwd=root, text=True).splitlines()
    for name in (name for name in tracked if (root / name).exists()):
        (folder / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, folder / "clone" / name)
    python = folder / "venv/bin/python"
    # Every other test runs the optimized build, and it is the packaging that matters here.
    build = ["build", "--outdir", ".", "-Ccmake.build-type=None", "clone"]
    for command in (build, ["venv", "--without-pip", "venv"]):
        subprocess.run([sys.executable, "-m", *command], check=True, cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
    subprocess.run([*pip, *folder.glob("*.whl")], check=True, cwd=folder)
    return python


class Kernel:
    """A real IPython kernel. As under nbval, cells have no ids."""

    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, *, fails=None, on_output=None):
        """Return all that the cell showed. `fails` names the exception that it must raise."""
        shown = []

        def collect(message):
            content = message["content"]
            text = content.get("text") or content.get("data", {}).get("text/plain")
            text = text or "\n".join(content.get("traceback", ()))
            if text:
                shown.append(text)
                if on_output:
                    on_output(text)

        reply = self.client.execute_interactive(
            textwrap.dedent(code), output_hook=collect, timeout=60
        )
        self.reply = reply["content"]
        assert self.reply.get("ename") == fails, "".join(shown)
        return "".join(shown).strip()

    def quiet(self, *cells):
        for code in cells:
            assert self.run(code) == ""

    def complete(self, text):
        return self.client.complete(text, reply=True, timeout=60)["content"]["matches"]


@pytest.fixture(scope="session")
def shared_kernel(tmp_path_factory):
    from jupyter_client.manager import KernelManager

    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    manager.start_kernel(env=environment, cwd=tmp_path_factory.mktemp("kernel"))
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=60)
    yield Kernel(manager, client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run("%reset -f\n%colors nocolor")
    shared_kernel.run("import numpy as np, workbench as wb\nbench = wb.Workbench().__enter__()")
    shared_kernel.run("x, __spec__ = np.ones(()), None")
    yield shared_kernel
    shared_kernel.run("bench.__exit__()")
