"""Follows a run until it stops, then says how it stopped and how to go on."""

import logging
from collections.abc import Callable
from typing import NoReturn

import typer

from stepwell import Run, RunHandle, RunReason, RunState, ToolCall, ToolCallState, ToolEffect
from stepwell._cli.formatting import as_text, count, last_reply, tokens_of_run, version_of
from stepwell._cli.terminal import as_json, command, note, one_line, show, show_json
from stepwell._cli.transcript import Transcript

_EXIT_STATUS = {RunState.SUCCEEDED: 0, RunState.PAUSED: 3}
_NEXT_STEPS = {
    RunReason.TOOL_ABORT: "once the tool works, `stepwell runs retry {id}` calls it again",
    RunReason.LOOP: "`stepwell trace {id}` shows the calls, and a new message in the session can redirect the agent",
    RunReason.BUDGET: "after that, `stepwell runs retry {id}` goes on",
    RunReason.PARENT_FAILED: "`stepwell runs show {id}` names the parent, and a retry of that continues this run",
    RunReason.GUARDRAIL: "send a different message, or change the rule in the config and `stepwell runs retry {id}`",
}
_USUAL_NEXT_STEP = "`stepwell runs show {id}` has the details, and `stepwell runs retry {id}` tries the step again"


class _TranscriptLogHandler(logging.Handler):
    """Shows the client's log records, such as a reconnection, as remarks in the transcript."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript

    def emit(self, record: logging.LogRecord) -> None:
        self._transcript.remark(record.getMessage())


def follow(
    handle: RunHandle,
    *,
    json: bool = False,
    detach: bool = False,
    segment: int = 0,
    find_steer: Callable[[], RunHandle] | None = None,
) -> NoReturn:
    """Stream what the run says from `segment` on, and exit with the status that its end calls for.

    `find_steer` gives the run that has the user's message, which is followed next if it is another.
    """
    if detach:
        show(as_json(handle.get(), indent=2) if json else handle.id)
        raise typer.Exit
    transcript = Transcript()
    reconnections, remarks = logging.getLogger("stepwell.client"), _TranscriptLogHandler(transcript)
    reconnections.setLevel(logging.INFO)
    reconnections.addHandler(remarks)
    try:
        _explain_wait(handle.get())
        if not json:
            for event in handle.events():
                if event.segment >= segment:
                    transcript.take(event)
        transcript.close()
        run = handle.wait()
    except KeyboardInterrupt:
        transcript.close()
        note(f"The run goes on. To follow it again, or to end it:\n{_commands(handle.id, ['watch'], ['cancel'])}")
        raise
    finally:
        reconnections.removeHandler(remarks)
    if find_steer and run.next_run_id and (later := find_steer()).id != handle.id:
        note(f"[run {handle.id} ended before it took the message, so run {later.id} answers it]")
        follow(later, json=json, find_steer=find_steer)
    conclude(handle, run, json=json, transcript=transcript)


def conclude(handle: RunHandle, run: Run, *, json: bool, transcript: Transcript | None = None) -> NoReturn:
    if json:
        show_json(run)
    elif run.state is RunState.SUCCEEDED:
        _show_answer(run, transcript or Transcript())
    note(advise(handle, run))
    exit_as(run)


def exit_as(run: Run) -> NoReturn:
    raise typer.Exit(_EXIT_STATUS.get(run.state, 1) if run.state else 1)


def advise(handle: RunHandle, run: Run) -> str:
    match run.state, run.reason:
        case RunState.SUCCEEDED, _:
            return f"[run {run.id}, session {run.session}: {count(run.usage.steps, 'step')}, {tokens_of_run(run)}]"
        case RunState.CANCELLED, _:
            return f"error: run {run.id} was cancelled"
        case RunState.PAUSED, RunReason.OUTCOME_UNKNOWN | RunReason.APPROVAL:
            return _ask_about_calls(handle)
        case RunState.PAUSED, RunReason.BUDGET if run.error:
            return f"The run is paused until its budget has room: {run.error.message}"
        case RunState.PAUSED, RunReason.RESTORED:
            return (
                "The run comes from a backup, and may have made its next writes already. Find out, then choose:\n"
                + _commands(run.id, ["resume"], ["cancel"])
            )
        case RunState.PAUSED, _:
            return _ask_for_answers(run)
    cause = str(run.reason)
    if run.error:
        cause = f"{run.error.type if run.reason is RunReason.ERROR else cause}: {run.error.message}"
    next_step = _NEXT_STEPS.get(run.reason or RunReason.ERROR, _USUAL_NEXT_STEP).format(id=run.id)
    return f"error: run {run.id} failed with {one_line(cause)[:500]}; {next_step}"


def _explain_wait(run: Run) -> None:
    if run.blocked_by_run_id:
        note(f"[waiting behind run {run.blocked_by_run_id} of this session; `--if-busy interrupt` would replace it]")


def _show_answer(run: Run, transcript: Transcript) -> None:
    """Print the run's answer, unless the transcript has shown it.

    The graph's answer need not be a model's, and a model's tokens can have expired.
    """
    if reply := last_reply(run.output):
        if not transcript.has_shown(reply):
            show(reply)
    elif not transcript.replies:
        show(run.output if isinstance(run.output, str) else as_json(run.output, indent=2))


def _ask_for_answers(run: Run) -> str:
    match run.interrupts:
        case []:
            return f"The run is paused. To go on:\n{_commands(run.id, ['resume'])}"
        case [question]:
            return (
                f"The run is paused, and asks: {as_text(question.value)}\n"
                f"To go on, answer in text or in JSON:\n"
                + _commands(run.id, ["resume", "ANSWER"], ["resume", "--value", "true"])
            )
    questions = "".join(f"  {question.id}: {as_text(question.value)}\n" for question in run.interrupts)
    answers = as_json({question.id: "ANSWER" for question in run.interrupts})
    return f"The run is paused, and asks:\n{questions}To go on:\n{_commands(run.id, ['resume', '--answers', answers])}"


def _ask_about_calls(handle: RunHandle) -> str:
    happened = {
        ToolCallState.AWAITING_APPROVAL: "awaits approval",
        ToolCallState.UNKNOWN: "was cut off, and may or may not have taken effect",
        ToolCallState.HELD: "is held back, because its node made a different write before it was restarted",
    }
    questions = "\n".join(
        f"The run is paused: {call.tool} {as_json(call.arguments)} {happened[call.state]}.\n{next_steps_for(call)}"
        for call in handle.calls()
        if call.state in happened and waits_for_a_person(call)
    )
    return questions or f"The run's calls are decided, and it goes on. To follow it:\n{_commands(handle.id, ['watch'])}"


def waits_for_a_person(call: ToolCall) -> bool:
    if call.state is ToolCallState.UNKNOWN:
        return call.effect is ToolEffect.WRITE
    return call.state in (ToolCallState.AWAITING_APPROVAL, ToolCallState.HELD)


def next_steps_for(call: ToolCall) -> str:
    if call.state is ToolCallState.AWAITING_APPROVAL:
        decisions = ["approve", call.id], ["reject", call.id, "--comment", "WHY"]
        has_changed = call.approval and call.approval.changed_version
        warning = f"The agent's code has changed: the call was {version_of(call)}.\n" if has_changed else ""
        return f"{warning}To decide:\n{_commands(call.run_id, *decisions, group='approvals')}"
    verdicts = [["--result", "It was done."], ["--error", "It was not done."], ["--run-again"]]
    settlements = (["settle", call.id, *verdict] for verdict in verdicts)
    return f"Find out what happened, then give one verdict:\n{_commands(call.run_id, *settlements)}"


def _commands(run_id: str, *choices: list[str], group: str = "runs") -> str:
    return "\n".join(f"  {command(group, verb, run_id, *rest)}" for verb, *rest in choices)
