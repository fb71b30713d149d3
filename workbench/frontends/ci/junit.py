"""Outcomes as JUnit XML."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from workbench.frontends.ci.outcomes import Outcome

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "inconclusive": "skipped"}
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write(file: Path, results: dict[Path, list[Outcome]]) -> None:
    root = ElementTree.Element("testsuites")
    for path, outcomes in results.items():
        tags = Counter(_TAGS.get(outcome.status) for outcome in outcomes)
        counts = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        suite = _add(root, "testsuite", name=path, tests=len(outcomes), **counts)
        for outcome in outcomes:
            case = _add(suite, "testcase", classname=path, name=outcome.name)
            if tag := _TAGS.get(outcome.status):
                headline = outcome.message.partition("\n")[0]
                detail = _add(case, tag, type=outcome.status, message=headline)
                detail.text = _as_text(outcome.message)
    ElementTree.indent(root)
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _as_text(v) for k, v in attributes.items()})


def _as_text(value: object) -> str:
    """XML cannot hold control characters, even escaped."""
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], str(value))
