"""Adjusts the SDK clients inside providers' chat models."""

from typing import Any

from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import is_anthropic, is_openai
from stepwell_scheduler.engine import compat
from stepwell_scheduler.imports import loaded_class

_OPENAI_CLIENTS = (("OpenAI", "root_client", "client"), ("AsyncOpenAI", "root_async_client", "async_client"))
"""The SDK's clients, each with ChatOpenAI's fields for it and for its chat completions."""


def prepared(call: ModelCall) -> Any:
    """Give the call's model, or a copy of it that leaves retries to Stepwell."""
    model, changes = call.model, dict[str, Any]()
    if call.detached:
        return model
    if is_openai(model):
        # ChatOpenAI asks for a stream's usage only from OpenAI's own address, since other servers may refuse that.
        if call.needs_usage and model.stream_usage is None:
            changes["stream_usage"] = True
        for kind, root, completions in _OPENAI_CLIENTS:
            # A project that has given the model a client of its own keeps it.
            is_the_sdks = loaded_class("openai", kind) in type(client := getattr(model, root)).__mro__
            if is_the_sdks and getattr(model, completions) is client.chat.completions:
                changes[root] = _without_retries(client)
                changes[completions] = changes[root].chat.completions
    elif is_anthropic(model):
        changes = {name: _without_retries(getattr(model, name)) for name in compat.ANTHROPIC_CLIENTS}
    if not changes:
        return model
    copy = model.model_copy()
    vars(copy).update(changes)
    return copy


def _without_retries(client: Any) -> Any:
    """The copy is kept on the client, whose connections it shares."""
    if "stepwell_without_retries" not in vars(client):
        client.stepwell_without_retries = client.with_options(max_retries=0)
    return client.stepwell_without_retries
