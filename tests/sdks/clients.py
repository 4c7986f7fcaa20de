"""One way to ask through each of the real SDKs. Each gives the reply as that SDK has parsed it, as JSON."""

import functools

import anthropic
import openai
from google import genai

WORK = {}
"""What agents/callers.py is to run, by name."""
KEY = "sk-very-secret-key"
APIS = ("chat", "azure", "responses", "anthropic", "gemini")
MODELS = {
    "chat": "gpt-5",
    "azure": "gpt-4o",
    "responses": "gpt-5",
    "anthropic": "claude-sonnet-4-5",
    "gemini": "gemini-2.5-flash",
}
_SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
_UNSTABLE = {"id", "call_id", "signature", "thought_signature", "response_id", "sdk_http_response", "created_at"}


class Clients:
    """The SDKs' clients for one provider."""

    def __init__(self, provider):
        self.provider = provider

    @functools.cache  # noqa: B019
    def of(self, api, awaited=False):
        origin, prefix = self.provider.origin, "Async" * awaited
        if api == "gemini":
            return self._google.aio if awaited else self._google
        if api == "anthropic":
            return getattr(anthropic, f"{prefix}Anthropic")(base_url=origin, api_key=KEY)
        if api == "azure":
            return getattr(openai, f"{prefix}AzureOpenAI")(azure_endpoint=origin, api_key=KEY, api_version="2024-10-21")
        return getattr(openai, f"{prefix}OpenAI")(base_url=self.provider.url, api_key=KEY)

    def ask(self, api, streamed=False, text="Hello", **options):
        reply = self.begin(api, streamed, text, **options)
        if not streamed:
            return _plain(reply)
        if api == "gemini":
            return _joined(list(reply))
        with reply as stream:
            return _plain(_final(stream)())

    async def aask(self, api, streamed=False, text="Hello", **options):
        reply = self.begin(api, streamed, text, awaited=True, **options)
        if not streamed:
            return _plain(await reply)
        if api == "gemini":
            return _joined([chunk async for chunk in await reply])
        async with reply as stream:
            return _plain(await _final(stream)())

    def asking(self, api, mode, **options):
        """Give a function for the graph. `mode` is one of MODES."""
        return functools.partial(self.aask if "async" in mode else self.ask, api, "stream" in mode, **options)

    def begin(self, api, streamed, text="Hello", *, awaited=False, usage=True, **options):
        client, model, messages = self.of(api, awaited), MODELS[api], [{"role": "user", "content": text}]
        if api == "gemini":
            method = client.models.generate_content_stream if streamed else client.models.generate_content
            tools = [{"function_declarations": [{"name": "mail", "parameters_json_schema": _SCHEMA}]}]
            config = {"system_instruction": "Be brief.", "tools": tools, "max_output_tokens": 500}
            return method(model=model, contents=text, config=config | options)
        if api == "anthropic":
            resource, tools = client.messages, [{"name": "mail", "input_schema": _SCHEMA}]
            options |= {"messages": messages, "system": "Be brief.", "max_tokens": 500}
        elif api == "responses":
            resource, tools = client.responses, [{"type": "function", "name": "mail", "parameters": _SCHEMA}]
            options |= {"input": text, "instructions": "Be brief.", "max_output_tokens": 500}
        else:
            resource = client.chat.completions
            tools = [{"type": "function", "function": {"name": "mail", "parameters": _SCHEMA}}]
            options |= {"messages": [{"role": "system", "content": "Be brief."}, *messages], "max_tokens": 500}
            options |= {"stream_options": {"include_usage": True}} if streamed and usage else {}
        return (resource.stream if streamed else resource.create)(model=model, tools=tools, **options)

    @functools.cached_property
    def _google(self):
        return genai.Client(api_key=KEY, http_options={"base_url": self.provider.origin})


MODES = ("sync", "async", "sync stream", "async stream")


def steady(value):
    """Leave out what the provider makes up afresh for each reply."""
    if isinstance(value, dict):
        return {name: steady(one) for name, one in value.items() if name not in _UNSTABLE}
    return [steady(one) for one in value] if isinstance(value, list) else value


def _final(stream):
    names = ("get_final_completion", "get_final_response", "get_final_message")
    return next(getattr(stream, name) for name in names if hasattr(stream, name))


def _plain(reply):
    return reply.model_dump(mode="json", exclude_none=True, exclude={"sdk_http_response"}, warnings=False)


def _joined(chunks):
    parts = [part for one in chunks if (content := one.candidates[0].content) for part in content.parts or ()]
    return {
        "text": "".join(part.text or "" for part in parts if not part.thought),
        "thought": "".join(part.text for part in parts if part.thought),
        "calls": [_plain(part) for part in parts if part.function_call],
        "finish": chunks[-1].candidates[0].finish_reason,
        "usage": _plain(chunks[-1].usage_metadata),
    }
