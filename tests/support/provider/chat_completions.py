"""OpenAI's chat completions, also at Azure's paths."""

import json
import uuid

from tests.support.provider.script import HttpError, arguments_of, fragments, words

_PARAMETERS = {
    *("model", "messages", "stream", "stream_options", "n", "stop", "seed", "temperature", "top_p", "user"),
    *("max_tokens", "max_completion_tokens", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("reasoning_effort", "service_tier", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"),
    *("top_logprobs", "metadata", "store", "verbosity", "prediction", "modalities", "audio", "web_search_options"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"),
}
PLAIN_MODEL = "plain"
"""For this model, the server is one of the compatible ones that do not know `stream_options`."""


class OpenAIFormat:
    """What OpenAI's endpoints share."""

    root = r"(?:/v1|/openai(?:/v1|/deployments/(?P<model>[^/]+))?)"

    def tier(self, request):
        asked = request.body.get("service_tier") or "auto"
        return {"auto": "default", "fast": "priority"}.get(asked, asked)

    def error(self, error):
        code = error.code or ("rate_limit_exceeded" if error.status == 429 else None)
        kind = "server_error" if error.status >= 500 else "tokens" if error.status == 429 else "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "param": None, "code": code}}


class ChatCompletions(OpenAIFormat):
    name = "chat_completions"
    path = f"{OpenAIFormat.root}/chat/completions"

    def messages(self, request):
        return request.body["messages"]

    def max_output(self, request):
        return request.body.get("max_completion_tokens") or request.body.get("max_tokens")

    def problems(self, request):
        knows_options = request.streamed and request.model != PLAIN_MODEL
        known = _PARAMETERS if knows_options else _PARAMETERS - {"stream_options"}
        yield from (f"unknown parameter {name}" for name in sorted(request.body.keys() - known))
        if problem := pairing_problem(request.body["messages"]):
            yield problem
        for position, message in enumerate(request.body["messages"]):
            for part in message["content"] if isinstance(message.get("content"), list) else ():
                if part["type"] not in ("text", "image_url", "input_audio", "refusal", "audio", "file"):
                    yield f"Invalid value: '{part['type']}' in messages[{position}].content"

    def overflow(self, tokens, window):
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} "
            "tokens. Please reduce the length of the messages."
        )
        return HttpError(400, message, "context_length_exceeded")

    def whole(self, request, reply):
        choices = [{"index": i, "message": one, "finish_reason": _finish(reply)} for i, one in _answers(request, reply)]
        return _head(request, reply) | {"object": "chat.completion", "choices": choices} | _usage(reply.tokens)

    def events(self, request, reply):
        chunks = []
        for index, one in _answers(request, reply):
            chunks += [{"choices": [{"index": index, "delta": part, "finish_reason": None}]} for part in _deltas(one)]
            if not (reply.breaks_off or reply.error):
                chunks.append({"choices": [{"index": index, "delta": {}, "finish_reason": _finish(reply)}]})
        if (request.body.get("stream_options") or {}).get("include_usage") and reply.tokens and not reply.error:
            chunks.append({"choices": []} | _usage(reply.tokens))
        head = _head(request, reply) | {"object": "chat.completion.chunk"}
        yield from (f"data: {json.dumps(head | chunk)}" for chunk in chunks)
        yield f"data: {json.dumps(self.error(reply.error))}" if reply.error else "data: [DONE]"


def _head(request, reply):
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": request.model, "service_tier": reply.tier}


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.tool_calls else "stop")


def _usage(tokens):
    if tokens is None:
        return {}
    read = {"cached_tokens": tokens.cached, "cache_write_tokens": tokens.written, "audio_tokens": tokens.audio_input}
    usage = {"prompt_tokens": tokens.input, "completion_tokens": tokens.output, "total_tokens": tokens.total}
    details = {"prompt_tokens_details": read, "completion_tokens_details": {"reasoning_tokens": tokens.reasoning}}
    return {"usage": usage | details}


def _answers(request, reply):
    calls = [
        {
            "id": call.get("id") or f"call_{uuid.uuid4().hex}",
            "type": "function",
            "function": {"name": call["name"], "arguments": arguments_of(call)},
        }
        for call in reply.tool_calls
    ]
    answer = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
    others = (answer | {"content": f"Or: {reply.text}"} for _ in range(1, request.body.get("n") or 1))
    return enumerate([answer, *others])


def pairing_problem(messages):
    """Each tool call must be answered exactly once, by the tool messages that directly follow it."""
    unanswered = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return f"messages[{position}] is a tool message that answers no open tool call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return f"messages[{position}] comes before the answers to the tool calls {unanswered}"
        elif message.get("tool_calls") == []:
            return f"messages[{position}] has an empty list of tool calls"
        else:
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
    return f"the tool calls {unanswered} have no answer" if unanswered else None


def _deltas(answer):
    yield {"role": "assistant", "content": ""}
    for word in words(answer["content"]):
        yield {"content": word}
    for index, call in enumerate(answer.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in fragments(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
