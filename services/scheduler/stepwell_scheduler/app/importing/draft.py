"""Works out, before anything is stored, what session a thread will be."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.types import Interrupt, StateSnapshot

from stepwell._auth.principal import Role
from stepwell._wire.ids import check_id
from stepwell.errors import InvalidArgument, StepwellError
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell.v1.importing_pb2 import SourceThread
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import Identity, Outcome, Question, RunSpec
from stepwell.v1.session_pb2 import Attribute
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.history import describe
from stepwell_scheduler.engine.questions import as_question
from stepwell_scheduler.engine.run_config import is_reserved
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.source_threads import convert
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import (
    INTERRUPT,
    RESUME,
    ROOT,
    outlives_its_task,
    read_header,
    write_header,
    writes_of,
)
from stepwell_scheduler.storage.session_cache import SessionCache

_LANGGRAPHS_KEYS = ("source", "step")
_LANGCHAINS_PREFIXES = ("lc_", "ls_")


@dataclass(frozen=True, slots=True)
class Draft:
    """A thread as a session in memory, which its agent's graph has been able to read."""

    cache: SessionCache
    run: Run
    """Its agent, session and owner, and the id that its run gets if it has one."""
    spec: RunSpec
    pause: Outcome | None
    """What the thread waits for, or None if it has ended or failed."""

    @property
    def head(self) -> StoredCheckpoint:
        return self.cache.records[ROOT, self.cache.latest[ROOT]]


def metadata_of(thread: SourceThread) -> dict[str, Any]:
    """Give each key's latest value in the root graph's checkpoints. An edit's checkpoint can lack the user."""
    if not (roots := [one for one in thread.checkpoints if one.namespace == ROOT]):
        raise InvalidArgument("it has no checkpoint of a root graph")
    metadata: dict[str, Any] = {}
    try:
        for checkpoint in sorted(roots, key=lambda one: one.id):
            metadata |= json.loads(checkpoint.metadata_json)
    except (TypeError, ValueError):
        raise InvalidArgument("its metadata is not a JSON object") from None
    return metadata


def owner_in(metadata: Mapping[str, Any]) -> str:
    user = metadata.get("user_id")
    return check_id("its user_id", str(user)) if type(user) in (str, int) else ""


def attributes_in(metadata: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Attribute]:
    """Only the keys that were asked for, since metadata repeats a run's config, and a session's owner reads these."""
    chosen = {
        key: Attribute(value_json=json.dumps(metadata[key], ensure_ascii=False))
        for key in ("user_id", *keys)
        if key in metadata
    }
    attributes.check_count(len(chosen))
    for name, attribute in chosen.items():
        attributes.check_attribute(name, attribute)
    return chosen


async def make_draft(graphs: Graphs, tenant: str, thread: SourceThread, run: Run) -> Draft:
    saver = graphs.saver(tenant)
    checkpoints = await saver.checkpoints_of(run.session_id)
    try:
        checkpoints.cache = cache = await asyncio.to_thread(convert, thread)
        spec = _spec(read_header(cache.records[ROOT, cache.latest[ROOT]]).metadata, run.user_id)
        # A checkpoint that cannot be described would fail each listing of the session's history.
        for record in cache.records.values():
            describe(record)
        state = await graphs.use("threads.read", saver, run, spec, lambda graph: graph.aget_state(address(checkpoints)))
        pause = Outcome(questions=await _questions(checkpoints, state.interrupts)) if _is_waiting(state) else None
    except StepwellError:
        raise
    except Exception as error:
        raise InvalidArgument(f"the agent {run.agent!r} cannot read it: {type(error).__name__}: {error}") from None
    if pause is not None:
        _adopt_subgraphs(cache, run.id)
    return Draft(cache, run, spec, pause)


def _spec(metadata: Mapping[str, Any], owner: str) -> RunSpec:
    """A resumed run acts for the thread's owner, with the least role, whoever imported it.

    A saver copies the plain values of a run's `configurable` into the metadata, from where the run gets them back.
    """
    configurable = {
        key: value
        for key, value in metadata.items()
        if isinstance(value, str | int | float)
        and not (is_reserved(key) or key in (*_LANGGRAPHS_KEYS, "user_id") or key.startswith(_LANGCHAINS_PREFIXES))
    }
    config = json.dumps({"configurable": configurable}) if configurable else None
    return RunSpec(input_json="null", config_json=config, role=Role.CALLER, submitter=Identity(user_id=owner))


def _is_waiting(state: StateSnapshot) -> bool:
    """Say whether the thread stopped at an interrupt or a breakpoint, or was cut off between two steps."""
    return bool(state.interrupts) or (bool(state.next) and not any(task.error for task in state.tasks))


async def _questions(checkpoints: CheckpointReader, pending: Iterable[Interrupt]) -> list[Question]:
    """The tasks around the one that asked repeat its interrupt, so the deepest that has it is the one to answer."""
    cache, asked = checkpoints.cache, dict[str, Question]()
    heads = [cache.records[place] for place in cache.latest.items()]
    raised = [(head, write) for head in heads for write in writes_of(head) if write.channel == INTERRUPT]
    for head, write in sorted(raised, key=lambda one: (len(one[0].namespace), len(one[1].task_path))):
        answers = [one.value for one in writes_of(head) if (one.task_id, one.channel) == (write.task_id, RESUME)]
        interrupts, *consumed = await checkpoints.decode([write.value, *answers])
        for one in interrupts if isinstance(interrupts, list) else [interrupts]:
            asked[one.id] = as_question(one, head.namespace, head.id, write.task_id, sum(map(len, consumed)))
    return [asked[id] for id in dict.fromkeys(one.id for one in pending)]


def _adopt_subgraphs(cache: SessionCache, run_id: str) -> None:
    """Make the paused run the author of the subgraphs that stopped with it and have a memory of their own.

    A run closes the tool calls that another has left open in such a subgraph, where this one must make them.
    """
    for namespace, id in cache.latest.items():
        if outlives_its_task(namespace) and id > cache.latest[ROOT]:
            header = read_header(record := cache.records[namespace, id])
            header.metadata["run_id"] = run_id
            write_header(record, header)
