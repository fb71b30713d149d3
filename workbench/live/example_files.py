"""An op's examples as a safetensors file. docs/formats.md describes it."""

import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
import safetensors.numpy

from workbench.code import origins
from workbench.errors import CallError, ExistsError, LoadError, UnsupportedError
from workbench.live.encoding import Decoder, Encoder, Unencodable
from workbench.runtime.examples import Example

if TYPE_CHECKING:
    from workbench.live.op import Op

FORMAT, VERSION = "op-workbench examples", 1


def _outline(op: "Op") -> dict[str, Any]:
    definition = op._catalog.definition(op._lineage)
    library = definition.hosting.host.name if definition.hosting else "numpy"
    return {"library": library, "parameters": list(definition.schema.signature.parameters)}


def dumps(op: "Op") -> bytes:
    if not (examples := op._catalog.examples(op._lineage)):
        raise CallError(f"[{op.name}] has no example to save. Use op.example(...) or wb.record.")
    encode = Encoder()
    try:
        calls = [
            {
                "args": encode(list(each._args)),
                "attrs": {name: encode(value) for name, value in each._kwargs.items()},
                "parameters": {name: encode(value) for name, value in each.own.items()},
                "upstream": encode(list(each.upstream)),
                "autocast": bool(each.autocast),
                **({"autocast dtype": each.autocast} if each.autocast else {}),
            }
            for each in examples
        ]
    except Unencodable as error:
        raise UnsupportedError(
            f"[{op.name}] an example has {error}, which a file cannot hold."
        ) from None
    content = {
        "format": FORMAT,
        "version": VERSION,
        "op": op.name,
        **_outline(op),
        "examples": calls,
    }
    return bytes(safetensors.numpy.save(encode.arrays, {"workbench": json.dumps(content)}))


def _holds_examples_of(op: "Op", file: Path) -> bool:
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            return bool(json.loads(opened.metadata()["workbench"])["op"] == op.name)
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError):
        return False


def save(op: "Op", path: str | os.PathLike[str], overwrite: bool) -> None:
    data, target = dumps(op), Path(path).expanduser().resolve()
    if (
        target.is_file()
        and target.stat().st_size
        and not (overwrite or _holds_examples_of(op, target))
    ):
        raise ExistsError(
            f"[{op.name}] {origins.display_path(str(target))} holds something other than its "
            "examples. Choose another path, or pass overwrite=True."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        Path(folder, target.name).write_bytes(data)
        os.replace(Path(folder, target.name), target)


def _half(call: dict[str, Any]) -> str:
    """The dtype of autocast, for a call that does not name it."""
    return "float16" if '"dtype": "float16"' in json.dumps(call) else "bfloat16"


def load(op: "Op", path: str | os.PathLike[str]) -> list[Example]:
    file, home = Path(path).expanduser(), (origins.importing_module() or {}).get("__file__")
    file = beside if home and (beside := Path(home).parent / file).exists() else file

    def refuse(problem: str) -> LoadError:
        return LoadError(f"[{op.name}] {origins.display_path(str(file))} {problem}", path=str(file))

    try:
        arrays = dict(safetensors.deserialize(file.read_bytes()))  # type: ignore[no-untyped-call]
        with safetensors.safe_open(file, "numpy") as opened:
            content = json.loads((opened.metadata() or {})["workbench"])
        version, theirs = content["version"], {key: content[key] for key in _outline(op)}
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}.") from None
    except safetensors.SafetensorError as error:
        raise refuse(f"is cut short, or is not a safetensors file ({error}).") from None
    except (KeyError, TypeError, ValueError):
        raise refuse("is a safetensors file, but op.save_examples did not write it.") from None
    if version != VERSION:
        raise refuse(
            f"has format {version}, and this release reads {VERSION}. Upgrade op-workbench."
        )
    spelled = f"{content.get('op')}({', '.join(theirs['parameters'])}) in {theirs['library']}"
    ours, examples = _outline(op), []
    # An op may have gained parameters with defaults since.
    if theirs["library"] != ours["library"] or not {*theirs["parameters"]} <= {*ours["parameters"]}:
        raise refuse(
            f"has examples for {spelled}, and this op takes ({', '.join(ours['parameters'])})."
        )
    decode = Decoder(arrays, op._catalog.definition(op._lineage))
    try:
        for call in content["examples"]:
            attrs = {name: decode(value) for name, value in call["attrs"].items()}
            examples.append(example := op._as_example(tuple(decode(call["args"])), attrs))
            example.own = {name: decode(value) for name, value in call["parameters"].items()}
            example.upstream = decode(call["upstream"])
            example.autocast = call.get("autocast dtype", _half(call)) if call["autocast"] else ""
    except CallError as error:
        raise refuse(f"has examples for {spelled}, which do not fit: {error._problem}") from None
    except Unencodable as error:
        raise refuse(f"has an example with {error}.") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise refuse(f"is damaged ({type(error).__name__}: {error}).") from None
    return examples
