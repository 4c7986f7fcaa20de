"""Whether today's graph can continue from what an earlier version of it stored.

LangGraph would not say: it skips a pending node that no longer exists, and turns an object whose class has moved into
a dict.
"""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener

from stepwell.errors import IncompatibleAgent
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Agent, Graph
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import ROOT, read_header, writes_of

_classes: ContextVar[set[tuple[str, str]] | None] = ContextVar("decoded_classes", default=None)


def _note_class(event: SerdeEvent) -> None:
    if (classes := _classes.get()) is not None:
        classes.add((event["module"], event["name"]))


register_serde_event_listener(_note_class)


@contextlib.contextmanager
def noting_classes() -> Iterator[set[tuple[str, str]]]:
    """Collect the module and name of each class that the block decodes, other than LangGraph's and Python's own."""
    token = _classes.set(classes := set[tuple[str, str]]())
    try:
        yield classes
    finally:
        _classes.reset(token)


async def check_compatible(
    agent: Agent, graph: Graph, checkpoints: CheckpointReader, run: StoredRun, version: str
) -> None:
    """Checks the root graph, and the subgraphs in which the run waits for an answer."""
    namespaces = {ROOT} | {outer for question in run.questions for outer in _with_outer(question.namespace)}
    with noting_classes() as classes:
        nodes = [node for namespace in sorted(namespaces) for node in await _lost_nodes(graph, checkpoints, namespace)]
    lost = [f"the node {node!r}" for node in nodes] + [f"the class {name}" for name in _lost_classes(classes)]
    if lost:
        raise IncompatibleAgent(
            f"run {run.run.id} stopped under version {version} of {agent.name!r}, and needs {' and '.join(lost)}, "
            f"which version {agent.version} lacks; its data is kept: bring that back and try again, or cancel the run"
        )


def subgraph_at(graph: Graph, namespace: str) -> Graph | None:
    """Give the graph at a namespace, or None if a node calls it in a way that LangGraph cannot see beforehand."""
    path = "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    found = graph if namespace == ROOT else dict(graph.get_subgraphs(recurse=True)).get(path)
    return found if hasattr(found, "channels") else None  # type: ignore[return-value]


async def _lost_nodes(root: Graph, checkpoints: CheckpointReader, namespace: str) -> list[str]:
    if (record := await checkpoints.get(namespace)) is None:
        return []
    refs = read_header(record).refs
    values = dict(zip(refs, await checkpoints.decode(list(refs.values())), strict=True))
    await checkpoints.decode([write.value for write in writes_of(record)])
    if (graph := subgraph_at(root, namespace)) is None:
        return []
    next_nodes = [name.removeprefix(compat.BRANCH_PREFIX) for name in values if name.startswith(compat.BRANCH_PREFIX)]
    next_nodes += [send.node for send in values.get(compat.TASKS_CHANNEL, ())]
    joins = [
        name
        for name, value in values.items()
        if name.startswith(compat.JOIN_PREFIX) and value and name not in graph.channels
    ]
    return sorted({node for node in next_nodes if node not in graph.nodes}) + joins


def _with_outer(namespace: str) -> Iterator[str]:
    while namespace:
        yield namespace
        namespace = namespace.rpartition("|")[0]


def _lost_classes(classes: Iterable[tuple[str, str]]) -> Iterator[str]:
    for module, name in sorted(classes):
        try:
            getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            yield f"{module}.{name}"
