"""`stepwell replay`."""

import contextlib
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from stepwell import Client, Content, Step, StepKind, Trace
from stepwell._cli.arguments import AsJson, ConfigFile, UsageError
from stepwell._cli.formatting import as_text, count, describe_message, excerpt, state_of
from stepwell._cli.terminal import note, one_line, show, show_json
from stepwell.errors import InvalidArgument

_NO_CONTENT = {
    Content.OFF: "messages, arguments and results were not captured",
    Content.EXPIRED: "messages, arguments and results are past their retention",
}


def replay(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a file that --save wrote.")],
    against_current: Annotated[
        bool, typer.Option("--against-current", help="Run this folder's graph on the recorded replies and results.")
    ] = False,
    ignore_prompts: Annotated[
        bool, typer.Option("--ignore-prompts", help="With --against-current: a changed prompt is no divergence.")
    ] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the recording, for a test.")] = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Walk through what a run decided, and why. It can also find where today's graph would do otherwise."""
    recording: Path | bytes = Path(run)
    if not against_current and (ignore_prompts or config or Path(run).is_file()):
        raise UsageError("a saved recording, --ignore-prompts and --config go with --against-current; add it")
    if not Path(run).is_file():
        if Path(run).suffix or Path(run).name != run:
            raise InvalidArgument(f"there is no file {run}; give a run's id, or a file that --save wrote")
        with Client() as client:
            if not (save or against_current):
                trace = client.run(run).trace()
                return show_json(trace) if json else _walk(trace)
            recording = client.run(run).recording()
        if save:
            save.write_bytes(recording)
            note(f"Saved {save}. It holds the conversation.")
    if against_current:
        _compare(recording, config, ignore_prompts, json)
    return None


def _compare(recording: Path | bytes, config: Path | None, ignore_prompts: bool, json: bool) -> None:
    from stepwell import testing

    # What the project prints must not mix with the report.
    with contextlib.redirect_stdout(sys.stderr):
        result = testing.replay(recording, config, ignore_prompts=ignore_prompts)
    if json:
        show_json(result)
    elif result.divergence:
        show(f"Diverged after {count(result.calls, 'matching call')}.\n{result.divergence}")
    else:
        again = f" It raises {one_line(result.error)}, as the run did." if result.error else ""
        show(f"No divergence in {count(result.calls, 'call')}.{again}")
    if result.divergence:
        raise typer.Exit(1)


def _walk(trace: Trace, indent: str = "") -> None:
    run = trace.run
    show(f"{indent}Run {run.id} of {run.agent}")
    for time, subject, text in sorted(_timeline(trace), key=lambda moment: moment[0]):
        show(f"{indent}{(time - run.create_time).total_seconds():>9.3f}s  {subject:<10} {excerpt(text)}")
    for content, words in _NO_CONTENT.items():
        if any(step.content is content for step in trace.steps):
            show(f"{indent}[{words}]")
    if trace.expired_steps:
        show(f"{indent}[records older than retention.traces have been deleted]")
    if trace.missing_steps:
        show(f"{indent}[part of the trace is missing: the observer is behind, or was down for too long]")
    for child in trace.children:
        show("")
        _walk(child, indent + "    ")


def _timeline(trace: Trace) -> Iterator[tuple[datetime, str, str]]:
    attempt, run = 1, trace.run
    for phase in trace.phases:
        cause = ", after its scheduler was lost" if phase.attempt > attempt else ""
        if phase is trace.phases[-1] and run.error:
            cause = f": {run.error.type}: {run.error.message}"
        yield phase.start_time, "run", state_of(phase) + cause
        attempt = phase.attempt
    for decision in trace.decisions:
        yield decision.create_time, decision.source, decision.message
    for step in trace.steps:
        start, end = step.start_time + step.wait, step.start_time + step.wait + step.duration
        if step.kind is StepKind.MODEL and step.input:
            yield (
                start,
                "model",
                f"{step.name} reads {count(len(step.input), 'message')}; last, {describe_message(step.input[-1])}",
            )
        if step.reasoning:
            yield end, "model", f"reasons: {step.reasoning}"
        yield end, str(step.kind).lower(), _outcome(step)


def _outcome(step: Step) -> str:
    subject = "" if step.kind is StepKind.MODEL else f"{step.name} {as_text(step.input or '')}".strip() + " "
    if step.error:
        return f"{subject}fails: {step.error.type}: {step.error.message}"
    verb = "is replayed" if step.replayed else "replies" if step.kind is StepKind.MODEL else "returns"
    return subject + verb + ("" if step.output is None else f": {describe_message(step.output, with_role=False)}")
