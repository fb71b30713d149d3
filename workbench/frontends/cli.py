"""The `workbench` command."""

import argparse
import importlib.metadata
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.frontends import embedding, lab
from workbench.interpreter import gpus
from workbench.runtime.examples import CHECK_NAMES

_EXIT_CODES = (
    "exit status: 0 if all is well, 1 if a check or a cell failed, 2 if something could not be "
    "loaded or run, 3 if there was nothing to check, 4 if a search was inconclusive"
)


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench")
    version = importlib.metadata.version("op-workbench")
    parser.add_argument("--version", action="version", version=f"op-workbench {version}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    check = command("check", "check every op that has an example; run notebooks under nbval first")
    check.epilog = _EXIT_CODES
    check.add_argument("paths", nargs="+", metavar="PATH", help="an op file, folder or notebook")
    check.add_argument("--junit-xml", type=Path, metavar="FILE", help="also write the results here")
    check.add_argument("--scheduler", metavar="ADDRESS", help="run the checks on this Dask cluster")
    check.add_argument("--seed", type=int, default=0, help="for the generated cases (default: 0)")
    check.add_argument("--json", type=Path, metavar="FILE", help="also write the reports here")
    check.add_argument(
        "--require",
        action="append",
        default=[],
        choices=CHECK_NAMES,
        metavar="CHECK",
        help="fail each op for which this check did not run and pass in full (repeatable)",
    )
    check.add_argument(
        "-k",
        action="append",
        default=[],
        metavar="NAME",
        help="check only the ops with this in their name (repeatable)",
    )

    check.add_argument(
        "--effort",
        type=_positive,
        default=1.0,
        metavar="N",
        help="scale how much is tried (default: 1)",
    )

    gpu = f"one of {', '.join(each.name for each in gpus.ALL)} (default: {gpus.DEFAULT.name})"
    check.add_argument("--gpu", metavar="NAME", help=f"what Triton kernels have to fit: {gpu}")
    check.add_argument(
        "--simulate-cuda",
        action="store_true",
        help="run code that was written for a GPU; a notebook's stored outputs are not compared",
    )
    check.add_argument("--task", metavar="FILE", help="the KernelBench task that PATH answers")

    run = command("run", "run a program that was written for a GPU, and check each Triton launch")
    run.usage = "%(prog)s [--gpu NAME] [--check] [--json FILE] (SCRIPT | -m MODULE) [ARG ...]"
    run.epilog = "exit status: the program's, or 1 if that is 0 and a launch or a check failed"
    run.add_argument("--gpu", default=gpus.DEFAULT.name, metavar="NAME", help=gpu)
    run.add_argument(
        "--check", action="store_true", help="also check each function that launched a kernel"
    )
    run.add_argument("--json", type=Path, metavar="FILE", help="also write what was found here")
    run.add_argument("-m", metavar="MODULE", help="a module to run, as with python -m")
    run.add_argument("program", nargs="?", metavar="SCRIPT", help="a script or a notebook")

    listing = command("list", "print the ops of a file, folder or package")
    listing.add_argument("path", metavar="PATH")

    lab = command("lab", "copy the tutorial notebooks to a folder, and open it in JupyterLab")
    lab.epilog = (
        "No file is overwritten. Options after the folder, such as --port, go to JupyterLab."
    )
    lab.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="workbench-notebooks",
        metavar="FOLDER",
        help="(default: %(default)s)",
    )

    config = command("config", "print what a C or C++ program needs to embed the bridge")
    for name, (meaning, _) in embedding.SETTINGS.items():
        config.add_argument(
            f"--{name}", dest="wanted", action="append_const", const=name, help=meaning
        )
    return parser


def _run(given: argparse.Namespace, passed_on: list[str]) -> int:
    if given.command == "lab":
        lab.launch(given.folder, passed_on)
    if given.command == "config":
        embedding.show(given.wanted)
        return 0
    if given.command == "run":
        from workbench.frontends.running.command import run

        return run(passed_on, given.gpu, given.check, given.json)
    from workbench.frontends.ci import command
    from workbench.frontends.ci.results import Options

    if given.command == "list":
        command.list_ops(given.path)
        return 0
    options = Options(
        given.seed,
        given.scheduler,
        given.require,
        given.k,
        bool(given.json),
        given.effort,
        given.gpu,
        given.simulate_cuda or bool(given.task),
        given.task,
    )
    return command.check(given.paths, options, given.junit_xml, given.json)


def _start_of_program(words: list[str]) -> int:
    """From there on the words are the program's own, even `--` and those that are our options."""
    for index, (before, word) in enumerate(itertools.pairwise(words), 1):
        is_value = before in ("--gpu", "--json")
        if word == "-m" or not (is_value or word.startswith("-")):
            return index
    return len(words)


def main(arguments: Sequence[str] | None = None) -> int:
    parser, words = _parser(), list(sys.argv[1:] if arguments is None else arguments)
    options = []
    if words[:1] == ["lab"] and not {"-h", "--help"} & {*words}:
        first = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
        words, options = words[:first], words[first:]
    elif words[:1] == ["run"]:
        first = _start_of_program(words)
        words, options = words[:first], words[first:]
    given = parser.parse_args(words)
    if given.command == "run" and options in ([], ["-m"]):
        parser.exit(2, "workbench: run needs a script, a notebook, or -m and a module.\n")
    try:
        return _run(given, options)
    except (WorkbenchError, OSError) as error:
        print(f"workbench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
