"""What a request by HTTP asks of the graph besides an input or an answer: breakpoints, and a command."""

import dataclasses
import json
from typing import Any

from langgraph.types import Command, Send

from stepwell.v1.run_state_pb2 import Turn
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine.agents import Graph, altered
from stepwell_scheduler.policies.guardrails.screening import Guardrails


def with_breakpoints(graph: Graph, turn: Turn) -> Graph:
    """Put a turn's breakpoints on the graph itself, where recovery looks for them."""
    given = {"interrupt_before_nodes": turn.interrupt_before, "interrupt_after_nodes": turn.interrupt_after}
    changes = {name: "*" if "*" in nodes else list(nodes) for name, nodes in given.items() if nodes}
    return altered(graph, **changes).validate() if changes else graph


async def with_command(run: RunContext, guardrails: Guardrails, answers: Command[Any] | None) -> Command[Any]:
    given = json.loads(run.claim.spec.turn.command_json)
    update = await guardrails.guard_input(run, given["update"])
    goto = [
        to if isinstance(to, str) else Send(to["node"], await guardrails.guard_input(run, to["input"]))
        for to in given["goto"]
    ]
    pairs = list(map(tuple, update)) if isinstance(update, list) else update
    return dataclasses.replace(answers or Command(), update=pairs, goto=goto)
