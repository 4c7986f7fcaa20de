"""The form in which a reply is kept for its replay."""

from unittest import mock

import pytest
from langchain_core.messages import AIMessage

from stepwell_scheduler.policies.replay import forms
from stepwell_scheduler.storage import values
from stepwell_scheduler.storage.values import ValueTree


def test_a_reply_is_serialised_once_for_its_replay_and_its_checkpoint():
    tree, reply = ValueTree(), AIMessage("Hello.", id="a")
    with mock.patch.object(values.SERDE, "dumps_typed", wraps=values.SERDE.dumps_typed) as serialise:
        stored, ref = forms.to_bytes([reply], tree.shadows), tree.encode({"messages": [reply]})
    assert serialise.call_count == 1
    assert stored == values.pack([reply])
    assert ref == ValueTree().encode({"messages": [reply]})


def test_a_reply_that_its_node_edits_is_replayed_as_it_came_and_stored_as_it_is():
    tree, reply = ValueTree(), AIMessage("Hello.", id="a")
    stored = forms.to_bytes([reply], tree.shadows)
    reply.additional_kwargs["seen"] = True
    assert forms.from_bytes(stored) == [AIMessage("Hello.", id="a")]
    assert tree.encode(reply) == ValueTree().encode(AIMessage("Hello.", id="a", additional_kwargs={"seen": True}))


@pytest.mark.parametrize("odd", [b"\xff", "\ud800", 2**70, (1, 2), {1: 2}, {3}])
def test_replies_come_back_exactly(odd):
    replies = [AIMessage("One."), AIMessage("Two.", additional_kwargs={"odd": odd})]
    assert forms.from_bytes(forms.to_bytes(replies, ValueTree().shadows)) == replies
