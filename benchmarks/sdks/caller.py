"""A graph that makes the same calls through a provider's own SDK, or through its LangChain model."""

import functools
import os

import anthropic
import openai
from google import genai
from langchain_anthropic import ChatAnthropic
from langchain_core.runnables.config import run_in_executor
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint

APIS = {"chat": "gpt-5", "responses": "gpt-5", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-flash"}
_HISTORY = [
    {"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}. " + "Some words of a conversation. " * 15}
    for turn in range(10)
]


@entrypoint()
async def graph(asked: dict) -> int:
    ask = _through_sdk if asked["through"] == "sdk" else _through_langchain
    calls = [
        functools.partial(ask, asked["api"], asked["streamed"], asked["sync"], [*_HISTORY, _question(number)])
        for number in range(asked["calls"])
    ]
    if asked["sync"]:
        await run_in_executor(None, lambda: [list(call()) if asked["streamed"] else call() for call in calls])
    else:
        for call in calls:
            reply = call()
            reply = reply if hasattr(reply, "__aiter__") else await reply
            if asked["streamed"]:
                [_ async for _ in reply]
    return len(calls)


def _question(number):
    return {"role": "user", "content": f"Question {number}?"}


def _through_langchain(api, streamed, sync, messages):
    return getattr(_model(api), ("" if sync else "a") + ("stream" if streamed else "invoke"))(messages)


def _through_sdk(api, streamed, sync, messages):
    client, model = _client(api, sync), APIS[api]
    if api == "chat":
        usage = {"stream_options": {"include_usage": True}} if streamed else {}
        return client.chat.completions.create(model=model, messages=messages, stream=streamed, **usage)
    if api == "responses":
        return client.responses.create(model=model, input=messages, stream=streamed)
    if api == "anthropic":
        return client.messages.create(model=model, messages=messages, max_tokens=500, stream=streamed)
    contents = [
        {"role": one["role"].replace("assistant", "model"), "parts": [{"text": one["content"]}]} for one in messages
    ]
    models = (client if sync else client.aio).models
    return (models.generate_content_stream if streamed else models.generate_content)(model=model, contents=contents)


@functools.cache
def _client(api, sync):
    if api == "gemini":
        return genai.Client()
    if api == "anthropic":
        return anthropic.Anthropic() if sync else anthropic.AsyncAnthropic()
    return openai.OpenAI() if sync else openai.AsyncOpenAI()


@functools.cache
def _model(api):
    if api == "gemini":
        return ChatGoogleGenerativeAI(model=APIS[api], base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    if api == "anthropic":
        return ChatAnthropic(model=APIS[api], max_tokens=500)
    return ChatOpenAI(model=APIS[api], use_responses_api=api == "responses", stream_usage=True)
