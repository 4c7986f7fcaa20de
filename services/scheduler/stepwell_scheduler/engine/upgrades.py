"""Whether today's graph can continue from what an earlier version of it stored.

LangGraph would not say: it skips a pending node that no longer exists, and turns an object whose class has moved, or
refuses its values, into a dict.
"""

import contextlib
import dataclasses
import importlib
import json
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener

from stepwell._tools.arguments import schema_of
from stepwell.errors import IncompatibleAgent
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Agent, Graph
from stepwell_scheduler.engine.inventory import tools_of
from stepwell_scheduler.policies.journal import approvals
from stepwell_scheduler.policies.validation.schemas import schema_text
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import ROOT, read_header, writes_of

_Names = set[tuple[str, str]]
_classes: ContextVar[_Names | None] = ContextVar("decoded_classes", default=None)
_unbuilt: ContextVar[_Names | None] = ContextVar("unbuilt_classes", default=None)
"""The classes that have refused a stored object's values, or could not be found."""


def _note_class(event: SerdeEvent) -> None:
    if (classes := _classes.get()) is not None:
        classes.add((event["module"], event["name"]))


def _noting_unbuilt(original: compat.Function) -> compat.Function:
    def fall_back(stored: Any, error: Exception) -> Any:
        if stored and (unbuilt := _unbuilt.get()) is not None:
            unbuilt.add((stored[0], stored[1]))
        return original(stored, error)

    return fall_back


register_serde_event_listener(_note_class)
compat.FALL_BACK_ON_STORED_VALUES.wrap(_noting_unbuilt)


def noting_classes() -> contextlib.AbstractContextManager[_Names]:
    """Collect the module and name of each class that the block decodes, other than LangGraph's and Python's own."""
    return _noting(_classes)


@contextlib.contextmanager
def _noting(variable: ContextVar[_Names | None]) -> Iterator[_Names]:
    token = variable.set(names := _Names())
    try:
        yield names
    finally:
        variable.reset(token)


async def check_compatible(
    agent: Agent, graph: Graph, checkpoints: CheckpointReader, run: StoredRun, version: str
) -> None:
    """Raises IncompatibleAgent if the graph cannot continue a run that last worked under `version`."""
    if lost := await what_is_lost(agent, graph, checkpoints, run, version):
        raise IncompatibleAgent(
            f"run {run.run.id} stopped under version {version} of {agent.name!r}, and needs {lost}, "
            f"which version {agent.version} lacks; its data is kept: bring that back and try again, or cancel the run"
        )


async def what_is_lost(agent: Agent, graph: Graph, checkpoints: CheckpointReader, run: StoredRun, version: str) -> str:
    """Name the nodes and classes that the run needs and the graph lacks, or give "".

    It checks the root graph, and the subgraphs in which the run waits for an answer. After a change of version, it also
    looks for the other subgraphs that are under way, which takes a pass over the session's checkpoints.
    """
    has_changed = version != agent.version
    namespaces = {ROOT} | {outer for question in run.questions for outer in _with_outer(question.namespace)}
    if has_changed and any(graph.get_subgraphs()):
        namespaces |= await _namespaces_under_way(checkpoints, run.run.id)
    with noting_classes() as classes, _noting(_unbuilt) as unbuilt:
        nodes = [node for namespace in sorted(namespaces) for node in await _lost_nodes(graph, checkpoints, namespace)]
    lost = [f"the node {node!r}" for node in nodes]
    for module, name in sorted(classes | unbuilt):
        if (found := _find_class(module, name)) is None:
            lost.append(f"the class {module}.{name}")
        elif has_changed and (module, name) in unbuilt and not _is_never_rebuilt(found):
            lost.append(f"a class {module}.{name} that takes its stored values")
    return " and ".join(lost)


def why_call_cannot_run(entry: JournalEntry, graph: Graph) -> str | None:
    """Say why the graph would not run a call as a person is asked to approve it, or has approved it."""
    if not entry.origin.in_tool_node:
        return None
    if (tool := tools_of(graph).get(entry.call.tool)) is None:
        return "it has no such tool"
    schema = schema_text(tool)
    if (cause := approvals.mismatch(entry, schema)) or not (
        entry.origin.model_call_id and approvals.differs(entry, schema)
    ):
        return cause
    arguments = json.loads(entry.call.approval.edited_arguments_json or entry.call.arguments_json)
    _, problem = schema_of(schema).check(tool.name, arguments)
    return "its arguments no longer fit the tool's schema" if problem else None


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


async def _namespaces_under_way(checkpoints: CheckpointReader, run_id: str) -> set[str]:
    """Give the namespaces of the subgraphs that the run has started from the root's latest checkpoint."""
    root, latest = await checkpoints.get(ROOT), dict[str, str | None]()
    async for record in checkpoints.scan():
        if record.namespace not in latest and record.header and record.run_id == run_id:
            latest[record.namespace] = read_header(record).metadata.get("parents", {}).get(ROOT)
    return {namespace for namespace, parent in latest.items() if root and parent == root.id}


def _find_class(module: str, name: str) -> object | None:
    try:
        found: object = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return None
    return found


def _is_never_rebuilt(kind: object) -> bool:
    """LangGraph passes every field to a dataclass's constructor, so this one came back as a dict in any version."""
    return dataclasses.is_dataclass(kind) and not all(one.init for one in dataclasses.fields(kind))
