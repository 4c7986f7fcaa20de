"""`stepwell trace`."""

import itertools
from collections import defaultdict
from typing import Annotated

import typer

from stepwell import Client, Content, Step, StepKind, Trace
from stepwell._cli.arguments import AsJson, RunId
from stepwell._cli.formatting import as_text, count, describe_message, excerpt, state_of, tokens_of, tokens_of_run
from stepwell._cli.terminal import note, one_line, show, show_json
from stepwell._wire.names import node_path

_NOTABLE_WAIT_MS = 50
_NO_CONTENT = {Content.OFF: "(not captured)", Content.EXPIRED: "(past its retention)"}


def trace(
    id: RunId,
    full: Annotated[bool, typer.Option("--full", help="Show every message, and cut nothing short.")] = False,
    json: AsJson = False,
) -> None:
    """Show the model and tool calls of a run and its children."""
    with Client() as client:
        found = client.run(id).trace()
    if json:
        show_json(found)
    else:
        _show_trace(found, full)
    if found.expired_steps:
        note(f"[{count(found.expired_steps, 'record')} deleted: older than retention.traces]")
    if found.missing_steps:
        note(f"[{count(found.missing_steps, 'record')} missing: the observer is behind, or was down for too long]")


def _show_trace(trace: Trace, full: bool) -> None:
    run = trace.run
    show(f"Run {run.id} of {run.agent}: {state_of(run)}, {count(run.usage.steps, 'step')}, {tokens_of_run(run)}")
    numbers = {step.id: number for number, step in enumerate(trace.steps, 1)}
    decisions = defaultdict(list)
    for decision in trace.decisions:
        decisions[decision.step_id].append(decision)
    for step in trace.steps:
        show(f"\n{numbers[step.id]}. {one_line(_heading(step, numbers.get(step.parent_step_id)))}")
        notes = [("note", f"{one.source}: {one.message}") for one in decisions.pop(step.id, ())]
        for label, text in _details(step, full) + notes:
            show(f"   {label:<6}{text if full else excerpt(text)}".replace("\n", "\n" + " " * 9))
    if decisions:
        show("\nOther decisions:")
        for decision in sorted(itertools.chain(*decisions.values()), key=lambda one: one.create_time):
            show(f"   {decision.source}: {one_line(decision.message)}")
    if run.error:
        show(f"\nThe run failed: {run.error.type}: {one_line(run.error.message)}")
    for child in trace.children:
        show(f"\nA child of run {run.id}:")
        _show_trace(child, full)


def _heading(step: Step, parent: int | None) -> str:
    facts = [
        f"{str(step.kind).lower()} {step.name}",
        f"node {node_path(step.namespace, step.node)}",
        f"inside step {parent}" if parent else "",
        f"{step.duration.total_seconds() * 1000:,.0f} ms",
        f"after waiting {waited:,.0f} ms" if (waited := step.wait.total_seconds() * 1000) >= _NOTABLE_WAIT_MS else "",
        f"try {step.try_number}" if step.try_number > 1 else "",
        f"${step.usage.usd:.6f}" if step.usage.usd else "",
        tokens_of(step.usage) if step.usage.total_tokens else "",
        f"segment {step.segment}" if step.segment > 1 else "",
        f"attempt {step.attempt}" if step.attempt > 1 else "",
        step.verdict or ("replayed" if step.kind is StepKind.MODEL else "replayed from the journal") * step.replayed,
    ]
    return ", ".join(filter(None, facts))


def _details(step: Step, full: bool) -> list[tuple[str, str]]:
    if step.content in _NO_CONTENT:
        details = [("in", _NO_CONTENT[step.content])]
    elif step.kind is not StepKind.MODEL or not isinstance(step.input, list) or not step.input:
        details = [("in", as_text(step.input))]
    elif full or len(step.input) == 1:
        details = [("in", describe_message(message)) for message in step.input]
    else:
        details = [("in", f"({len(step.input) - 1} earlier) {describe_message(step.input[-1])}")]
    if step.reasoning:
        details.append(("why", step.reasoning))
    if step.output is not None:
        details.append(("out", describe_message(step.output, with_role=False)))
    if step.error:
        details.append(("error", f"{step.error.type}: {step.error.message}"))
    return details
