"""Results as JUnit XML."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from workbench.frontends.ci.results import CiResult

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "inconclusive": "skipped"}
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write(file: Path, by_path: dict[Path, list[CiResult]]) -> None:
    root = ElementTree.Element("testsuites")
    for path, results in by_path.items():
        tags = Counter(_TAGS.get(result.status) for result in results)
        counts = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        suite = _add(root, "testsuite", name=path, tests=len(results), **counts)
        for result in results:
            case = _add(suite, "testcase", classname=path, name=result.name)
            if tag := _TAGS.get(result.status):
                headline = result.message.partition("\n")[0]
                detail = _add(case, tag, type=result.status, message=headline)
                detail.text = _as_text(result.message)
            elif result.remarks:
                _add(case, "system-out").text = _as_text(result.remarks)
    ElementTree.indent(root)
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _as_text(v) for k, v in attributes.items()})


def _as_text(value: object) -> str:
    """XML cannot hold control characters, even escaped."""
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], str(value))
