"""The page of concepts names the states and reasons of the protos."""

import re

from stepwell.v1.run_pb2 import RunReason, RunState
from tests.docs.pages import ROOT, snippet

DRAWING = snippet("docs/start/concepts.md", "stateDiagram")
PAGE = (ROOT / DRAWING.page).read_text()


def names(enum):
    return {value.name.split("_", 2)[2] for value in enum.DESCRIPTOR.values if value.number}


def reasons_for(state):
    """Those whose comment names the state. Only the comments say which state a reason belongs to."""
    proto = (ROOT / "protos/stepwell/v1/run.proto").read_text()
    commented = re.findall(r"((?: *//.*\n)+) *RUN_REASON_(\w+) = [1-9]", proto)
    assert {name for _, name in commented} == names(RunReason)
    return {name for comment, name in commented if state in comment}


def listed_under(heading):
    table = PAGE.partition(f"| {heading} |")[2].partition("\n\n")[0]
    return {name for cell in re.findall(r"(?m)^\| (.*?) \|", table) for name in re.findall(r"`(\w+)`", cell)}


def test_the_drawing_has_every_state_and_every_reason_to_pause():
    arrows = re.findall(r"(\w+) --> (\w+): (.*)", DRAWING)
    pauses = {reason for _, to, label in arrows if to == "PAUSED" for reason in label.split(", ")}

    assert {state for arrow in arrows for state in arrow[:2]} == names(RunState)
    assert pauses == reasons_for("PAUSED")


def test_the_tables_explain_every_reason():
    assert listed_under("Paused for") == reasons_for("PAUSED")
    assert listed_under("Failed for") == reasons_for("FAILED")
    assert listed_under("Paused for") | listed_under("Failed for") == names(RunReason)
