"""The model's side of these tests, and shorthand for their messages."""

import gc
import json
from pathlib import Path

from langchain_core.messages import convert_to_messages

from stepwell.testing import tool_call
from stepwell_scheduler.storage.committer import Committer
from tests.support.probing import Chat
from tests.support.provider import Reply
from tests.support.waiting import until

CONFIG = Path(__file__).parent / "project/stepwell.toml"
TOOLS = ("work", "look", "pay", "consult")


def script(messages):
    """Call each tool that the first message names, one at a time. Then repeat what the user has said."""
    said = [one["content"] for one in messages if one["role"] == "user"]
    if said[-1] == "Who is next?":
        return "nobody" if messages[-2]["role"] == "assistant" else "worker"
    if "Workers:" in str(messages[0]["content"]):
        return json.dumps({"steps": [{"id": "1", "worker": "merging", "task": "work"}]})
    due = [word for word in said[0].split() if word in TOOLS][sum(one["role"] == "tool" for one in messages) :]
    if due and messages.request.body.get("tools") and "stop" not in said:
        return Reply(tool_calls=[tool_call(due[0])])
    return "heard " + "+".join(said)


def user(text, **fields):
    return {"messages": [{"role": "user", "content": text, **fields}]}


def texts(run):
    """Give the conversation, with a call as its tool's name and brackets."""
    messages = convert_to_messages([{"content": ""} | one for one in run.output["messages"]])
    return [f"{one.tool_calls[0]['name']}()" if getattr(one, "tool_calls", None) else one.text for one in messages]


class SteeredChat(Chat):
    def start(self, agent, text="work", at="work"):
        """Submit a run, and hold it at a gate."""
        self.agent = agent
        self.hold(at)
        handle = self.submit(agent, user(text))
        self.reach(at)
        return handle

    def steer(self, text, **options):
        return self.submit(self.agent, user(text), if_busy="steer", **options)

    def let_it_hear(self):
        """Wait until the run's holder, which is in this process, knows of a steer."""
        committers = [one for one in gc.get_objects() if type(one) is Committer and one.lease.session_id == self.id]
        until(lambda: any(one.steers for one in committers))

    def run_ids(self):
        return [run.id for run in self.client.runs(session=self.id)]
