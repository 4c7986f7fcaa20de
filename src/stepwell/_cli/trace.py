"""`stepwell trace`."""

from typing import Annotated, Any

import typer

from stepwell import Client, Step, StepKind, Trace
from stepwell._cli.arguments import AsJson, RunId
from stepwell._cli.phrases import as_text, count, is_message, role_of, state_of, text_of, tokens_of
from stepwell._cli.terminal import as_json, note, one_line, show, show_json

_EXCERPT = 200


def trace(
    id: RunId,
    full: Annotated[bool, typer.Option("--full", help="Show every message, and cut nothing short.")] = False,
    json: AsJson = False,
) -> None:
    """Show each model call and tool call of a run, and of its children."""
    with Client() as client:
        found = client.run(id).trace()
    if json:
        show_json(found)
    else:
        _show_trace(found, full)
    if found.missing_steps:
        note(f"[{count(found.missing_steps, 'step')} missing: the observer is behind, or was down for too long]")


def _show_trace(trace: Trace, full: bool) -> None:
    run = trace.run
    show(f"Run {run.id} of {run.agent}: {state_of(run)}, {count(run.usage.steps, 'step')}, {tokens_of(run.usage)}")
    numbers = {step.id: number for number, step in enumerate(trace.steps, 1)}
    for step in trace.steps:
        show(f"\n{numbers[step.id]}. {one_line(_heading(step, numbers.get(step.parent_step_id)))}")
        for label, text in _details(step, full):
            if not full:
                text = one_line(text)
                text = f"{text[:_EXCERPT]}..." if len(text) > _EXCERPT else text
            show(f"   {label:<6}{text}".replace("\n", "\n" + " " * 9))
    if run.error:
        show(f"\nThe run failed: {run.error.type}: {one_line(run.error.message)}")
    for child in trace.children:
        show(f"\nA child of run {run.id}:")
        _show_trace(child, full)


def _heading(step: Step, parent: int | None) -> str:
    # A namespace's parts are "node:task id".
    path = "/".join([*(part.partition(":")[0] for part in step.namespace), step.node])
    facts = [
        f"{str(step.kind).lower()} {step.name}",
        f"node {path}",
        f"inside step {parent}" if parent else "",
        f"{step.duration.total_seconds() * 1000:,.0f} ms",
        tokens_of(step.usage) if step.usage.total_tokens else "",
        f"segment {step.segment}" if step.segment > 1 else "",
        f"attempt {step.attempt}" if step.attempt > 1 else "",
        "replayed from the journal" if step.replayed else "",
    ]
    return ", ".join(filter(None, facts))


def _details(step: Step, full: bool) -> list[tuple[str, str]]:
    if step.kind is not StepKind.MODEL or not isinstance(step.input, list) or not step.input:
        details = [("in", as_text(step.input))]
    elif full or len(step.input) == 1:
        details = [("in", _describe(message)) for message in step.input]
    else:
        details = [("in", f"({len(step.input) - 1} earlier) {_describe(step.input[-1])}")]
    if step.output is not None:
        details.append(("out", _describe(step.output, with_role=False)))
    if step.error:
        details.append(("error", f"{step.error.type}: {step.error.message}"))
    return details


def _describe(value: Any, with_role: bool = True) -> str:
    if not is_message(value):
        return as_text(value)
    calls = (f"calls {call.get('name')} {as_json(call.get('args'))}" for call in value.get("tool_calls") or ())
    said = "; ".join(filter(None, [text_of(value), *calls])) or as_text(value["content"])
    return f"{role_of(value)}: {said}" if with_role else said
