"""Providers' chunks as content blocks."""

from langchain_core.messages import AIMessage, AIMessageChunk

from stepwell_scheduler.http_api.event_streaming.blocks import MessageEvents

ANTHROPIC = {"response_metadata": {"model_provider": "anthropic"}}


def events_of(*messages):
    first, *_ = dumped = [message.model_dump() | {"id": "reply"} for message in messages]
    reply = MessageEvents(first)
    return [*(event for message in dumped for event in reply.add(message)), *reply.finish()]


def blocks_of(*messages):
    return [event["content"] for event in events_of(*messages) if event["event"] == "content-block-finish"]


def piece(args, index=0, **fields):
    return AIMessageChunk("", tool_call_chunks=[{"args": args, "index": index, **fields}])


def test_reasoning_and_text_are_blocks_of_their_own():
    contents = [
        {"type": "thinking", "thinking": "Let me ", "index": 0},
        {"type": "thinking", "thinking": "see.", "index": 0},
        {"type": "thinking", "signature": "signed", "index": 0},
        {"type": "text", "text": "Yes.", "index": 1},
    ]

    assert blocks_of(*(AIMessageChunk([one], **ANTHROPIC) for one in contents)) == [
        {"type": "reasoning", "reasoning": "Let me see.", "extras": {"signature": "signed"}},
        {"type": "text", "text": "Yes."},
    ]


def test_the_pieces_of_two_calls_may_alternate_and_one_may_be_broken():
    good, bad = blocks_of(piece('{"a"', id="1", name="f"), piece("[", 1, id="2", name="g"), piece(": 1}"))

    assert good == {"type": "tool_call", "id": "1", "name": "f", "args": {"a": 1}}
    assert (bad["type"], bad["args"]) == ("invalid_tool_call", "[")


def test_a_call_that_is_in_the_content_too_is_one_block_and_a_servers_call_is_another():
    def chunk(block, **call):
        return AIMessageChunk([block], tool_call_chunks=[{"index": block["index"], **call}] * bool(call), **ANTHROPIC)

    blocks = blocks_of(
        chunk({"type": "server_tool_use", "id": "1", "name": "web_search", "input": {}, "index": 0}),
        chunk({"type": "input_json_delta", "partial_json": '{"query": "rain"}', "index": 0}),
        chunk({"type": "tool_use", "id": "2", "name": "f", "input": {}, "index": 1}, id="2", name="f", args=""),
        chunk({"type": "input_json_delta", "partial_json": '{"a": 1}', "index": 1}, args='{"a": 1}'),
    )

    assert [(one["type"], one["args"]) for one in blocks] == [
        ("server_tool_call", {"query": "rain"}),
        ("tool_call", {"a": 1}),
    ]


def test_a_whole_message_keeps_its_pictures_and_its_calls():
    picture, call = {"type": "image", "url": "cat.png"}, {"type": "tool_call", "id": "1", "name": "f", "args": {}}

    blocks = blocks_of(AIMessage(["Look:", picture, picture], tool_calls=[call]))

    assert blocks == [{"type": "text", "text": "Look:"}, picture, picture, call]


def test_usage_after_the_last_chunk_starts_no_second_message():
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}

    events = events_of(AIMessageChunk("Hi", chunk_position="last"), AIMessageChunk("", usage_metadata=usage))

    assert [event["event"] for event in events].count("message-start") == 1
