"""Bugs that Liger shipped, found by comparing its released wheels. They are model-labelled."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from accuracy import faults, liger


class Bug(NamedTuple):
    module: str
    faulty: str
    mended: str
    words: str
    #: A pattern for the failure that shows it, and not some other bug of that release.
    sign: str = ""
    #: In place of the usual example, if the op had other parameters then.
    args: tuple[Any, ...] = ()


#: Offsets that wrap only past 2**31 elements are left out, since those are a remark by design.
BUGS = [
    Bug("softmax", "0.8.5", "0.8.6", "the gradient cancels where one value dominates"),
    Bug("layer_norm", "0.5.3", "0.5.4", "the variance counts masked lanes"),
    Bug("layer_norm", "0.6.2", "0.6.3", "it does not compile for one column"),
    Bug("layer_norm", "0.8.3", "0.8.4", "the mean is saved in half precision"),
    Bug("rms_norm", "0.1.1", "0.2.0", "squares are summed in half precision"),
    Bug("group_norm", "0.8.3", "0.8.4", "the backward takes the wrong size"),
    Bug("group_norm", "0.8.5", "0.8.6", "squares overflow half precision"),
    Bug("poly_norm", "0.8.5", "0.8.6", "powers overflow half precision"),
    Bug("rope", "0.5.2", "0.5.3", "all of a batch get the first one's angles"),
    Bug("rope", "0.8.5", "0.8.6", "a single token's stride is trusted"),
    Bug("qwen2vl_mrope", "0.5.1", "0.5.2", "all of a batch get the first one's angles"),
    Bug("kl_div", "0.3.0", "0.3.1", "a target of zero gives NaN", "nan"),
    Bug("kl_div", "0.3.0", "0.3.1", "the backward overwrites an input", "^mutation"),
    Bug("kl_div", "0.8.2", "0.8.3", "it computes in half precision"),
    Bug("tvd", "0.8.3", "0.8.4", "the gradient is not zero where p equals q"),
    Bug("jsd", "0.5.5", "0.5.6", "very negative log probabilities give NaN"),
    Bug("dyt", "0.8.5", "0.8.6", "the rows are on a grid axis that ends at 65,535"),
    Bug("sparsemax", "0.8.5", "0.8.6", "a common offset cancels"),
    Bug(
        "cross_entropy",
        "0.4.2",
        "0.5.0",
        'reduction="none" sums',
        "='none'",
        (liger.X, liger.LABELS),
    ),
    Bug("cross_entropy", "0.5.8", "0.5.9", 'reduction="none" has the wrong gradient', "='none'"),
    Bug("cross_entropy", "0.8.3", "0.8.4", "softcap turns masked lanes into scores", "softcap"),
]


def released(name: str, version: str, folder: str) -> Any:
    """Only the op's own module is that release's. What it imports is the installed one's."""
    wheel = Path(folder, f"liger_kernel-{version}-py3-none-any.whl")
    if not wheel.exists():
        pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, f"liger-kernel=={version}"], check=True)
    source = zipfile.Path(wheel, f"liger_kernel/ops/{name.partition('.')[0]}.py").read_text("utf-8")
    return faults.load(name, source, folder)


def main(modules: list[str]) -> None:
    bugs, caught = [each for each in BUGS if not modules or each.module in modules], 0
    with tempfile.TemporaryDirectory() as folder:
        for bug in bugs:
            name = liger.find([bug.module])[0]
            faulty, mended = (released(name, each, folder) for each in (bug.faulty, bug.mended))
            found = faults.caught_by(name, faulty, mended, bug.sign, bug.args)
            caught += bool(found)
            print(f"{bug.module} {bug.faulty}, {bug.words}\n    {found or 'MISSED'}", flush=True)
    print(f"{caught} of {len(bugs)} caught")


if __name__ == "__main__":
    main(sys.argv[1:])
