"""A deployment whose schedulers a test starts and stops, each with one release of a small project."""

import dataclasses
import os
import signal
import textwrap

from stepwell import Client
from stepwell._dev.group import owned_process_group
from tests.support.deployments import ForkedDeployment, _ForkedService
from tests.support.waiting import until

GRAPHS = textwrap.dedent("""
    import asyncio, operator
    from typing import Annotated, TypedDict
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt
    from langgraph_sdk import get_client
    from stepwell.agents import arun_agent
    from stepwell.testing import ScriptedChatModel, tool_call

    def label():
        from release import LABEL
        return LABEL

    State = TypedDict("State", {"plan": str, "seen": Annotated[list, operator.add], f"only_{label()}": str})

    async def work(state):
        await asyncio.sleep(0.03)
        if state["plan"] == "fail":
            raise ValueError("as planned")
        return {"seen": [label()], f"only_{label()}": "set"}

    async def ask(state):
        if state["plan"] in ("ask", "delegate"):
            interrupt("Go on?")
        if state["plan"] == "delegate":
            return {"seen": (await arun_agent("helper", {"plan": "work"})).output["seen"]}
        if state["plan"] == "call only_old":
            return {"seen": (await arun_agent("only_old", {"plan": "work"})).output["seen"]}
        if state["plan"].startswith("read "):
            return {"seen": (await get_client().threads.get_state(state["plan"].removeprefix("read ")))["next"]}
        return {"seen": [label()]}

    steps = [("first", work), (f"ask_{label()}", ask), ("second", work), ("third", work)]
    shop = StateGraph(State).add_sequence(steps).add_edge(START, "first")
    helper = StateGraph(State).add_node(work).add_edge(START, "work")

    @tool
    def refund() -> str:
        "Refund."
        return label()

    def reply(messages):
        return messages[-1].text if messages[-1].type == "tool" else tool_call("refund")

    payer = create_agent(ScriptedChatModel(reply), [refund])
""")
CONFIG = textwrap.dedent("""
    agents.shop.graph = "graphs.py:shop"
    agents.helper.graph = "graphs.py:helper"
    agents.payer.graph = "graphs.py:payer"
    tools.refund.approval = true
    scheduler.lease = "3s"
    crons.allow_seconds = true
""")
AUTH = textwrap.dedent("""
    from types import SimpleNamespace
    from langgraph_sdk import Auth

    auth = Auth()

    @auth.authenticate
    async def sign_in(authorization):
        if not authorization:
            raise Auth.exceptions.HTTPException(401)
        name = authorization.removeprefix("Bearer ")
        return SimpleNamespace(identity=name) if name.endswith("-object") else {"identity": name}

    @auth.on
    async def own_only(ctx, value):
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
        return {"owner": ctx.user.identity}
""")


def write_release(folder, label, sign_in):
    """Only a file that a function imports tells the graphs apart. Each has an agent, a node and a key of its own."""
    (release := folder / label).mkdir()
    config = CONFIG + f'agents.only_{label}.graph = "graphs.py:helper"\n' + 'auth.path = "auth.py:auth"\n' * sign_in
    files = {"graphs.py": GRAPHS, "auth.py": AUTH, "stepwell.toml": config, "release.py": f"LABEL = {label!r}"}
    for name, text in files.items():
        (release / name).write_text(text)
    return release / "stepwell.toml"


class Fleet(ForkedDeployment):
    """Scheduler 0 is the one that `client` and the console call. None is replaced when it ends."""

    def __init__(self, folder, *, sign_in=False, **options):
        self._configs = {label: write_release(folder, label, sign_in) for label in ("old", "new")}
        self._running = {}
        super().__init__(self._configs["old"], schedulers=4, **options)

    def start(self, index, label, *, kept=False):
        """Return once every scheduler knows of it."""
        plan, config = self._plans[index], self._configs[label]
        command = [f"--config={config}" if word.startswith("--config=") else word for word in plan.command]
        env = plan.env | self._env | {"STEPWELL_SCHEDULER__KEPT": str(kept)}
        place = {"cwd": config.parent, "stdout": self._log_file, "group": self._group}
        self._running[index] = scheduler = _ForkedService(dataclasses.replace(plan, command=command), env=env, **place)
        until(lambda: scheduler.check_health() or not scheduler.is_alive(), 90)
        assert scheduler.is_alive(), self.log()
        for other in self._running:
            with Client(self.addresses[other], self.api_key) as client:
                until(lambda: plan.address in [member.address for member in client.ring().members])

    def key(self, **who):
        """No scheduler runs yet when the operator's key is made, and the services' secret will do for one."""
        return super().key(**who) if self._running else self._env["STEPWELL_AUTH__SECRET"]

    def stop(self, index, how=signal.SIGTERM):
        os.kill((scheduler := self._running.pop(index)).describe()["pid"], how)
        until(lambda: not scheduler.is_alive())

    def _start(self, programs, stack):
        self._plans = [one for one in programs if one.service == "scheduler"]
        super()._start([one for one in programs if one.service != "scheduler"], stack)
        self._group = stack.enter_context(owned_process_group())
