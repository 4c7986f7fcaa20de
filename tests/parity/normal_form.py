"""Makes two servers' answers comparable: ids and times lose their values, and a stream its chunk boundaries."""

import itertools
import json
import re

from langchain_core.messages import AIMessageChunk

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")
_TIME = re.compile(r"(?!2026-01-02)\d{4}-\d\d-\d\dT[\d:.]+(\+00:00|Z)")


def normalised(value):
    """Ids are numbered as they appear, so those that are equal on one server must be equal on the other."""
    numbers = {}
    text = _TIME.sub("<time>", json.dumps(_in_order(value)))
    return json.loads(_ID.sub(lambda id: f"<id {numbers.setdefault(id[0], len(numbers))}>", text))


def _in_order(value):
    """Sorts keys, but not by the ids in them."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value, key=lambda key: _ID.sub("", key))}
    return [_in_order(one) for one in value] if isinstance(value, list) else value


def events(parts):
    """A stream's events, each as [name, data], with the consecutive chunks of a reply joined as a client joins them."""
    joined = []
    for _, group in itertools.groupby(parts, _reply_of):
        first, *others = group = list(group)
        if first.event == "messages/partial":
            joined.append([first.event, group[-1].data])
        elif _reply_of(first):
            assert all(part.data[1] == first.data[1] for part in others)
            whole = AIMessageChunk(**first.data[0]) + [AIMessageChunk(**part.data[0]) for part in others]
            joined.append([first.event, [whole.model_dump(), first.data[1]]])
        else:
            joined += [[part.event, part.data] for part in group]
    return joined


def _reply_of(part):
    is_chunk = part.event.partition("|")[0] == "messages" and part.data[0]["type"] == "AIMessageChunk"
    return (part.event, part.data[0]["id"]) if is_chunk or part.event == "messages/partial" else None


def mismatches(ours, theirs, path=""):
    """A line for each place at which two JSON values differ."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours.keys() | theirs.keys()):
            yield from mismatches(ours.get(key, "<absent>"), theirs.get(key, "<absent>"), f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, pair in enumerate(itertools.zip_longest(ours, theirs, fillvalue="<absent>")):
            yield from mismatches(*pair, f"{path}[{index}]")
    elif json.dumps(ours) != json.dumps(theirs):
        yield f"{path}: {ours!r:.200} != {theirs!r:.200}"
