"""One session against the local provider."""

import pytest

from tests.support.probing import Chat
from tests.support.provider import Reply

LOOK_UP = {"name": "look_up", "args": {"order": 7}}
APIS = ["chat", "responses", "claude", "gemini"]


def thought(answer):
    return Reply(answer, reasoning="Let me see.") if isinstance(answer, str) else Reply(None, [answer], reasoning="Hm.")


def broken_call(model):
    """Gemini keeps such a call to itself, and ends with MALFORMED_FUNCTION_CALL."""
    finish = None if model == "gemini" else "length"
    return Reply(tool_calls=[{"name": "look_up", "raw": '{"order": 1'}], finish=finish, reasoning="Hm.")


class Talk:
    def __init__(self, deployment, provider, agent, state):
        self.chat, self.provider = Chat(deployment), provider
        self.agent, self.state = agent, state
        self.streams = False
        self.handle = None

    def send(self, message, *replies):
        """Run to any end, with these replies if there are some."""
        self.provider.answer(*replies) if replies else self.provider.reset()
        self.handle = self.chat.submit(self.agent, self.state | {"messages": [message]}, stream=self.streams)
        return self.handle.wait(60)

    def run(self, message, *replies):
        """Run to success, at the cost of exactly what the provider has billed."""
        run = self.send(message, *replies)
        assert run.state == "SUCCEEDED", (run.error.type, run.error.message, self.notices())
        assert (run.usage.total_tokens, run.usage.usd) == (self.provider.total_tokens, pytest.approx(self.provider.usd))
        return run

    def say(self, message, *replies):
        content = self.run(message, *replies).output["messages"][-1]["content"]
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)

    def notices(self):
        return [event.data["message"] for event in self.handle.events() if event.kind == "NOTICE"]
