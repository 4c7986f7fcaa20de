"""Turns the content of a run's steps into trace blobs: whole, redacted or not at all."""

import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from stepwell._config import Settings
from stepwell._config.traces import TraceSettings
from stepwell._wire import blobs
from stepwell.errors import ConfigError
from stepwell.v1.trace_pb2 import CONTENT_FULL, CONTENT_OFF, CONTENT_REDACTED
from stepwell_scheduler import plain
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.policies.guardrails import patterns, texts
from stepwell_scheduler.policies.guardrails.pii import personal_data
from stepwell_scheduler.policies.guardrails.spans import redact
from stepwell_scheduler.storage.committer import Committer
from stepwell_scheduler.storage.session_cache import SessionCache

_PART = "trace_redaction"
_CONTENTS = {"full": CONTENT_FULL, "redacted": CONTENT_REDACTED, "off": CONTENT_OFF}
_SHELVES = 4
"""In one retention. Each holds its own copy of a conversation, so that it can expire whole."""
_WHOLE_UP_TO = 8192


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    traces = settings.traces
    try:
        detectors = [personal_data(traces.redact_pii), patterns.regexes(traces.redact_regex)]
    except ValueError as error:
        raise ConfigError(f"traces.redact_regex: {error}") from None
    for agent in agents.values():
        agent.parts[_PART] = lambda text: redact(text, (span for detect in detectors for span in detect(text)))


class Capture:
    """Any thread may call it, but not inside `with committer:`."""

    def __init__(self, settings: TraceSettings, agent: Agent, memory: SessionCache, committer: Committer) -> None:
        self.content = _CONTENTS[agent.settings.trace_content or settings.content]
        self.shelf = 0
        if retention := settings.content_retention:
            width = retention / _SHELVES
            self.shelf = math.ceil(math.ceil(time.time() / width) * width + retention)
        if memory.traced_as != (self.shelf, self.content):
            memory.traced_as, memory.traced = (self.shelf, self.content), {}
        self._redact: Callable[[str], str] = agent.parts[_PART]
        self._sent = memory.traced
        self._shadows = memory.values.shadows
        self._committer = committer

    def keep(self, value: object) -> bytes:
        """Store a value as it is now. Returns its ref, or nothing if capture is off."""
        if self.content == CONTENT_OFF:
            return b""
        if (messages := self._shadows.of_all(value)) is None:
            json = self._shadows.to_json(value)
            return self._put_json(blobs.ref_of(_leaf(json)), json)
        for shadow in [one for one in messages if not one.trace_ref]:
            shadow.trace_ref = blobs.ref_of(_leaf(self._shadows.json_of(shadow)))
        refs = [self._sent.get(one.trace_ref) or self._put_json(one.trace_ref, one.json) for one in messages]
        return blobs.put_list(refs, self.put)

    def screen(self, text: str) -> str:
        """A person's or a model's words, for a decision's message."""
        return text if self.content == CONTENT_FULL else "..." if self.content == CONTENT_OFF else self._redact(text)

    def put_leaf(self, payload: bytes, name: bytes | None = None) -> bytes:
        """`name` is the ref that the leaf had before it was redacted, or cut into pieces."""
        ref = blobs.put_leaf(payload, self.put, _WHOLE_UP_TO)
        if name and ref in self._sent:
            self._sent[name] = ref
        return ref

    def put(self, node: bytes) -> bytes:
        if (ref := blobs.ref_of(node)) not in self._sent:
            with self._committer:
                if not self._committer.closed:
                    self._committer.trace.blobs.add(ref=ref, node=node)
                    self._sent[ref] = ref
        return ref

    def _put_json(self, ref: bytes, json: bytes) -> bytes:
        if known := self._sent.get(ref):
            return known
        if self.content == CONTENT_REDACTED:
            edit = functools.cache(self._redact)
            json = plain.to_json(_everywhere(texts.in_value(orjson.loads(json), edit), edit))
        return self.put_leaf(b"j" + json, ref)


def _everywhere(value: Any, edit: texts.Edit) -> Any:
    """A guardrail spares what a graph needs, such as keys, ids and the addresses of images. A trace need not."""
    if isinstance(value, list):
        return [_everywhere(item, edit) for item in value]
    if isinstance(value, dict):
        edited: dict[str, Any] = {}
        for place, (key, item) in enumerate(value.items(), 1):
            # Log probabilities spell a reply out, in pieces that no pattern matches.
            if key != "logprobs":
                edited[f"{name} {place}" if (name := edit(key)) in edited else name] = _everywhere(item, edit)
        return edited
    if isinstance(value, str) or (isinstance(value, float) and value.is_integer()):
        return value if (text := edit(str(value))) == str(value) else text
    return value


def _leaf(json: bytes) -> bytes:
    return blobs.make_node(b"j" + json)
