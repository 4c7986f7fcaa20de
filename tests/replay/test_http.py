"""What a client of LangGraph's `messages` mode sees of a replay."""

import pytest
from langgraph_sdk import get_sync_client


@pytest.mark.parametrize("first_mode", ["messages-tuple", "values"])
def test_a_turns_two_streams_show_a_reply_once(deployment, first_mode):
    with get_sync_client(url=deployment.http) as sdk:
        thread = sdk.threads.create()["thread_id"]
        parts = [
            *sdk.runs.stream(thread, "drafting", input={"acts": ["invoke", "ask"]}, stream_mode=first_mode),
            *sdk.runs.stream(thread, "drafting", command={"resume": True}, stream_mode="messages-tuple"),
        ]
        (reply,) = sdk.threads.get_state(thread)["values"]["messages"]

    shown = [part.data[0] for part in parts if part.event == "messages"]
    assert "".join(one["content"] for one in shown) == reply["content"] == "Hi draft 1."
    assert {one["id"] for one in shown} == {reply["id"]}
