"""What a run must work out before it continues from its checkpoint."""

import json
from collections.abc import Sequence
from typing import Any

from langgraph.graph import START
from langgraph.types import Command

from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell.v1.run_state_pb2 import Claim, Question, ReadRunRequest, RunRef
from stepwell_scheduler.calls.call import task_of_step
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.run_config import SEGMENT_KEY
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.upgrades import subgraph_at
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.journal.approvals import still_to_run
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.records import CONTROL_CHANNELS, RESUME, ROOT, read_header, writes_of


async def approved_calls(run: RunContext, peers: Peers) -> dict[str, JournalEntry]:
    """Give the calls that a person has approved, and that have yet to run."""
    if run.claim.run.run.segment == 1:
        return {}
    return still_to_run(await run.checkpoints.bridge.call(read_journal(peers, run.checkpoints.session, run.id)))


async def drop_unreadable_checkpoint(run: RunContext) -> None:
    """A state that its pydantic model refuses is stored before any task reads it, and would fail every later run."""
    record = await run.checkpoints.get(ROOT)
    if record is not None and record.run_id == run.id and not writes_of(record):
        await run.checkpoints.drop([record])


async def continuation(claim: Claim, checkpoints: CheckpointReader) -> Command[Any] | None:
    """Give the graph's input. Anything but None or answers would change the task ids on which the journal depends.

    Answers go by interrupt id, which keeps None and {} apart from no answer. One that has been consumed is not sent
    again, since it would answer the node's next question.
    """
    answers = {
        question.interrupt.id: json.loads(question.answer_json)
        for question in claim.answers
        if not await _is_consumed(question, checkpoints)
    }
    return Command(resume=answers) if answers else None


async def answers_across_edit(
    claim: Claim, asked: Sequence[Question], checkpoints: CheckpointReader
) -> Command[Any] | None:
    """An edit gives its interrupts new ids. A question that comes again word for word still gets its answer."""
    record = await checkpoints.get(ROOT) if claim.answers and asked else None
    if record is None or read_header(record).metadata["source"] != "update":
        return None
    unused = [
        one for one in claim.answers if one.checkpoint_id < record.id and not await _is_consumed(one, checkpoints)
    ]
    given = {one.interrupt.value_json: json.loads(one.answer_json) for one in unused}
    again = [one.interrupt for one in asked if not one.answered and one.interrupt.value_json in given]
    distinct = len(given) == len(unused) and len(again) == len({one.value_json for one in again})
    return Command(resume={one.id: given[one.value_json] for one in again}) if again and distinct else None


async def check_continuable(checkpoints: CheckpointReader) -> None:
    """With no input, a new run would take up another's tasks without that run's journal, and repeat its writes."""
    record = await checkpoints.get(ROOT)
    if record is None or record.run_id:
        raise InvalidArgument(
            "a null input continues a session after an edit, a rollback or a fork; "
            "give an input, or resume or retry the run that stopped"
        )


async def _is_consumed(question: Question, checkpoints: CheckpointReader) -> bool:
    if (record := await checkpoints.get(question.namespace, question.checkpoint_id)) is None:
        return True
    refs = [one.value for one in writes_of(record) if (one.task_id, one.channel) == (question.task_id, RESUME)]
    return any(len(consumed) > question.answered for consumed in await checkpoints.decode(refs))


async def is_at_unreported_breakpoint(graph: Graph, checkpoints: CheckpointReader, segment: int) -> bool:
    """To LangGraph, continuing passes a breakpoint. That is wrong if the crash came before the run could pause."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    if not any(
        getattr(one, name, ()) for one in graphs for name in ("interrupt_before_nodes", "interrupt_after_nodes")
    ):
        return False
    snapshots: list[Any] = [await graph.aget_state(address(checkpoints), subgraphs=True)]
    for snapshot in snapshots:
        snapshots += [task.state for task in snapshot.tasks if hasattr(task.state, "tasks")]
        part = subgraph_at(graph, snapshot.config["configurable"].get("checkpoint_ns", ROOT))
        if part is None or not snapshot.next or (snapshot.metadata or {}).get(SEGMENT_KEY) != segment:
            continue
        before = (await graph.aget_state(snapshot.parent_config)).next if snapshot.parent_config else ()
        for breakpoints, nodes in ((part.interrupt_before_nodes, snapshot.next), (part.interrupt_after_nodes, before)):
            if any(node != START and (breakpoints == "*" or node in breakpoints) for node in nodes):
                return True
    return False


async def restore_replies(run: RunContext, peers: Peers) -> None:
    """Make the stored replies ready for the tasks that run again, and retract the rest of what those had shown."""
    checkpoints = run.checkpoints
    shown = await checkpoints.bridge.call(abandoned_steps(run.claim, checkpoints, peers))
    # A client that asks for the `messages` mode only now has had nothing of an earlier segment's text.
    whole = {step_id for step_id, has_details in shown.items() if has_details or not run.records_messages}
    kept = checkpoints.replies.load(run.claim.replies, whole)
    if retracted := [step_id for step_id in shown if step_id not in kept]:
        run.events.reset((), retracted)


async def abandoned_steps(claim: Claim, checkpoints: CheckpointReader, peers: Peers) -> dict[str, bool]:
    """Give the steps that have shown watchers some of a reply, in tasks that are about to run again.

    Each comes with whether it was recorded for the `messages` mode.
    """
    streamed: dict[str, set[str]] = {}
    detailed: set[str] = set()
    request = ReadRunRequest(run=RunRef(tenant=claim.lease.tenant, run_id=claim.lease.run_id), after_sequence=0)
    while request.after_sequence < claim.run.last_sequence and (page := (await peers.runs.ReadRun(request)).events):
        for event in (stored.event for stored in page):
            if event.kind in (run_pb2.EVENT_KIND_TOKEN, run_pb2.EVENT_KIND_DETAIL) and event.step_id:
                outer = (part.partition(":")[2] for part in event.namespace)
                streamed[event.step_id] = {task_of_step(id) for id in (event.step_id, *outer)}
                if event.kind == run_pb2.EVENT_KIND_DETAIL:
                    detailed.add(event.step_id)
            elif event.kind == run_pb2.EVENT_KIND_RESET:
                for step_id in json.loads(event.data_json)["step_ids"]:
                    streamed.pop(step_id, None)
                    detailed.discard(step_id)
        request.after_sequence = page[-1].event.sequence
    if not streamed:
        return {}
    finished = {
        task_of_step(write.task_id)
        async for record in checkpoints.scan()
        for write in record.writes
        if write.channel not in CONTROL_CHANNELS
    }
    return {step_id: step_id in detailed for step_id, tasks in streamed.items() if not tasks & finished}
