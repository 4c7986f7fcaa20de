"""The test's side of agents/traced.py."""

from pathlib import Path

from stepwell.testing import replay
from tests.support.probing import say

CONFIG = Path(__file__).parent / "agents/stepwell.toml"


def trace_of(chat, run):
    return chat.client.run(run.id).trace()


def rerun(chat, run, **options):
    return replay(chat.client.run(run.id).recording(), CONFIG, **options)


def approved(chat, **decision):
    handle = chat.submit("clerk", say([["pay", {"amount": 90}], ["track", {"order": "7"}]], "Paid."), user="ann")
    assert handle.wait(60).reason == "APPROVAL"
    (call,) = (call for call in handle.calls() if call.approval)
    handle.approve(call.id, **decision)
    return chat.finish(handle)
