"""Compares what a user got by HTTP with what gRPC says of the same run."""

from collections import defaultdict
from collections.abc import Iterator

from chaos.history import Record, Turn


def whole_http_stream(turn: Turn, streamed: list[str]) -> Iterator[str]:
    """`streamed` has the texts that the run's gRPC watcher was left with."""
    if not (turn.plan.http and turn.ended and turn.watched):
        return
    if not turn.streamed:
        yield "its HTTP watcher never finished"
        return
    segments = turn.streamed["segments"]
    if len(segments) != (count := turn.watched["events"][-1]["segment"]):
        yield f"HTTP shows {len(segments)} runs for its {count} segments"
    for segment in segments:
        if segment["parts"] != segment["stored"]:
            yield f"the HTTP stream of {segment['run']} missed an event, or had one twice or out of order"
    if turn.succeeded and (texts := _texts([part for segment in segments for part in segment["parts"]])) != streamed:
        yield f"its HTTP stream's tokens, less those that were removed, are not its replies: {texts}"
    if turn.succeeded and turn.streamed["messages"] != turn.messages:
        yield "its thread's state by HTTP is not its output"


def _texts(parts: list[Record]) -> list[str]:
    texts: dict[str, str] = defaultdict(str)
    for part in parts:
        if part.get("type") == "remove":
            texts.pop(part["message"], None)
        elif part.get("type") in ("AIMessageChunk", "ai") and part["text"]:
            texts[part["message"]] += part["text"]
    return list(texts.values())
