"""A graph that calls the model that its input describes, through the real integration and SDK."""

from typing import Any, TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic import BaseModel


class Invoice(BaseModel):
    total: int


class Committee(BaseChatModel):
    """Asks each of its members, and reports only what the last one used."""

    members: list[BaseChatModel]

    @property
    def _llm_type(self):
        return "committee"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return [member._generate(messages) for member in self.members][-1]


def model_of(api, origin, **settings):
    match api:
        case "chat" | "responses":
            settings |= {"base_url": f"{origin}/v1", "use_responses_api": api == "responses"}
            return ChatOpenAI(api_key="unused", max_retries=0, **settings)
        case "azure":
            return AzureChatOpenAI(azure_endpoint=origin, api_version="2024-10-21", api_key="unused", **settings)
        case "anthropic":
            return ChatAnthropic(base_url=origin, api_key="unused", max_retries=0, **{"max_tokens": 8000} | settings)
        case "gemini":
            return ChatGoogleGenerativeAI(base_url=origin, api_key="unused", max_retries=1, **settings)
    return Committee(members=[model_of(origin=origin, **member) for member in settings["members"]])


class Order(TypedDict, total=False):
    model: dict[str, Any]
    options: dict[str, Any]
    way: str
    structured: bool
    cached: bool
    prompts: list[str]


def prepare(order):
    cache = {"cache": InMemoryCache()} if order.get("cached") else {}
    model = model_of(**order["model"], **cache)
    return model.with_structured_output(Invoice) if order.get("structured") else model.bind(**order.get("options", {}))


async def call(order):
    model = prepare(order)
    for prompt in order.get("prompts", ["Hello"]):
        if order["way"] == "astream":
            [_ async for _ in model.astream(prompt)]
        else:
            await model.ainvoke(prompt)


def call_sync(order):
    model = prepare(order)
    for prompt in order.get("prompts", ["Hello"]):
        if order["way"] == "stream":
            list(model.stream(prompt))
        elif order["way"] == "events":
            model.stream_events(prompt, version="v3").output  # noqa: B018
        else:
            model.invoke(prompt)


billed = StateGraph(Order).add_node(call).add_node(call_sync)
billed.add_conditional_edges(START, lambda order: "call" if order["way"].startswith("a") else "call_sync")
