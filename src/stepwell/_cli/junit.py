"""Writes the results of replays as JUnit XML, with a suite for each agent and a case for each run."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from stepwell._cli.terminal import escape_controls
from stepwell.testing._replay_set import RunReplay, Verdict

_TAGS = {Verdict.DIFFERENT: "failure", Verdict.ERROR: "error", Verdict.SKIPPED: "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_MAX_CHARACTERS = 10_000
_NAME = "stepwell.replay"


def write(path: Path | None, results: Sequence[RunReplay], problem: str | None) -> None:
    """A `problem` of the whole set becomes a case with an error, so that no CI system shows the report as a pass."""
    if path is None:
        return
    root = Element("testsuites", name=_NAME)
    for agent, runs in itertools.groupby(sorted(results, key=lambda one: one.agent), lambda one: one.agent):
        suite = SubElement(root, "testsuite", name=_text(f"{_NAME}.{agent}"))
        for result in runs:
            case = _add_case(suite, result.run, result.seconds)
            if result.verdict in _TAGS:
                outcome = SubElement(case, _TAGS[result.verdict], message=_text(result.cause or ""))
                outcome.text = _text("\n".join(filter(None, (result.place, result.detail))))
    if problem:
        case = _add_case(SubElement(root, "testsuite", name=_NAME), "the set of runs", 0)
        SubElement(case, "error", message=_text(problem))
    for group in (root, *root):
        group.attrib |= {name: str(len(list(group.iter(tag)))) for name, tag in _COUNTS.items()}
        group.set("time", f"{sum(float(case.attrib['time']) for case in group.iter('testcase')):.3f}")
    del root.attrib["skipped"]  # The schema has it for a suite alone.
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_case(suite: Element, name: str, seconds: float) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=name, time=f"{seconds:.3f}")


def _text(text: str) -> str:
    """XML cannot hold most control characters, a lone surrogate, U+FFFE or U+FFFF, even as references."""
    return escape_controls(text[:_MAX_CHARACTERS]).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
