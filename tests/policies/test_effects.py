"""What an error says of a write, and which tools only wait on a sub-agent."""

import json
import os
import socket
import sys
import urllib.error
import urllib.request

import httpx
import langsmith
import pytest
import requests
import urllib3
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.pregel.remote import RemoteGraph
from langsmith.sandbox import SandboxClient

import stepwell
from stepwell._tools.failures import classify
from stepwell.testing import ScriptedChatModel
from stepwell_scheduler.engine.effects import only_delegates
from tests.support.provider import HttpError, LocalProvider
from tests.support.redis import free_port

CLIENTS = {
    "httpx": lambda url: httpx.post(url, timeout=0.05, trust_env=False),
    "requests": lambda url: requests.post(url, timeout=0.05, proxies={"http": ""}),
    "urllib": lambda url: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", 0.05),
}


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def verdict(post, first, *later):
    """Each later request is made while the failure of the one before is handled."""
    try:
        post(first)
    except Exception as error:
        found = verdict(post, *later) if later else classify(error)
    return found


@pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)
def test_only_a_call_that_never_connected_is_known_to_have_had_no_effect(post, silent):
    closed = f"http://127.0.0.1:{free_port()}/"
    found = [verdict(post, *urls) for urls in ([closed], [silent], [silent, closed], [closed, silent])]

    assert [(one.retryable, one.unknown) for one in found] == [(True, False), *[(False, True)] * 3]


@pytest.mark.parametrize(("status", "unknown"), [(504, True), (503, False)])
def test_a_status_is_found_after_a_clients_own_retries(status, unknown):
    retry = urllib3.Retry(total=0, status_forcelist=[status], allowed_methods=None)
    with LocalProvider(lambda _: HttpError(status)) as server, requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        found = verdict(lambda url: session.post(url, json={"messages": []}), f"{server.url}/chat/completions")

    assert (found.unknown, found.retryable) == (unknown, not unknown)


helper = create_agent(ScriptedChatModel(["Done."]))


@tool
def other(text: str) -> str:
    """Take effect."""
    return httpx.post(text).text


def prompt(text):
    return {"messages": [("user", f"{os.getenv('STYLE')} {json.dumps(text.strip())}")]}


def waits(text: str, context: dict) -> str:
    other.invoke({"text": context.get("url")})
    return helper.invoke(prompt(text))["messages"][-1].text


def uses_a_library(text: str) -> str:
    return helper.invoke(prompt(httpx.get(text).text))


def uses_its_context(text: str, context: dict) -> str:
    context["bank"].charge(5)
    return helper.invoke(prompt(text))


def calls_an_argument(text: str, context: dict) -> str:
    charge = context["charge"]
    return helper.invoke(prompt(charge(5)))


def goes_round_a_tool(text: str) -> str:
    return helper.invoke(prompt(other.func(text)))


def prints_to_a_file(text: str) -> str:
    print(text, file=sys.__stderr__)
    return helper.invoke(prompt(text))


def moves_a_file(text: str) -> str:
    os.replace(text, "done")  # noqa: PTH105
    return helper.invoke(prompt(text))


ACTING = [uses_a_library, uses_its_context, calls_an_argument, goes_round_a_tool, prints_to_a_file, moves_a_file]


@pytest.mark.parametrize("function", [waits, *ACTING])
def test_a_tool_only_delegates_if_its_code_shows_no_other_effect(function):
    assert only_delegates(tool(function, description="Ask.")) == (function is waits)


def delegating_beside(thing):
    def delegate(request: str) -> str:
        """Hand a request on."""
        return str(thing) and create_agent(ScriptedChatModel(["Done."])).invoke({"messages": [request]})

    return delegate


def test_a_client_of_a_frameworks_own_counts_as_an_effect_and_its_tracing_does_not():
    clients = [object.__new__(kind) for kind in (SandboxClient, langsmith.Client, RemoteGraph, stepwell.Client)]

    assert [only_delegates(tool(delegating_beside(client))) for client in clients] == [False] * 4
    assert only_delegates(tool(langsmith.traceable(delegating_beside("nothing"))))
