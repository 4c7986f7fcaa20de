"""`stepwell replay`."""

import contextlib
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from stepwell import Client, Content, Step, StepKind, Trace
from stepwell._cli.arguments import TIME_HELP, AsJson, ConfigFile, UsageError, read_duration, read_time
from stepwell._cli.formatting import as_text, count, describe_message, excerpt, state_of
from stepwell._cli.short_ids import whole_run_id
from stepwell._cli.terminal import note, one_line, show, show_json
from stepwell.errors import InvalidArgument

_LIMIT, _TIMEOUT = 100, "60s"
_MAX_SECONDS = 86_400
_NO_CONTENT = {
    Content.OFF: "messages, arguments and results were not captured",
    Content.EXPIRED: "messages, arguments and results are past their retention",
}


def replay(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id, or a file that --save wrote.")] = None,
    against_current: Annotated[
        bool, typer.Option("--against-current", help="Run this folder's graph on the recorded replies and results.")
    ] = False,
    ignore_prompts: Annotated[
        bool, typer.Option("--ignore-prompts", help="Against this folder's graph, a changed prompt is no divergence.")
    ] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the recording, for a test.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="In place of RUN: this agent's runs.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"The runs from then on. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="The runs from before then.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, max=10**9, metavar="N", help="The newest N; 0 takes all.", show_default=str(_LIMIT)),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=64, metavar="N", help="How many to replay at once.", show_default="the cores, up to 8"),
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long each of a set may take.", show_default=_TIMEOUT)
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a set's results as JUnit XML.")] = None,
    config: ConfigFile = None,
    json: AsJson = False,
) -> None:
    """Walk through what a run decided, and why. It can also find where today's graph would do otherwise.

    With --agent, --since, --until or --limit in place of RUN, it replays a set of runs against this folder's graphs. It
    then exits with 1 if any differs or gives no verdict, and with 4 if there was nothing to replay.
    """
    names_a_set = any(one is not None for one in (agent, since, until, limit))
    if run is not None:
        if names_a_set or any(one is not None for one in (jobs, timeout, junit)):
            raise UsageError("--agent, --since, --until, --limit, --jobs, --timeout and --junit go without RUN")
        return _replay_one(run, against_current, ignore_prompts, save, config, json)
    if not names_a_set:
        raise UsageError("give a RUN, or choose a set of runs with --agent, --since, --until or --limit")
    if save:
        raise UsageError("--save writes one run's recording; give a RUN")
    if not 0 < (seconds := read_duration("--timeout", _TIMEOUT if timeout is None else timeout) or 0) <= _MAX_SECONDS:
        raise InvalidArgument(f"--timeout is {timeout!r:.80}; it must be above 0, and a day at most")
    from stepwell._cli.replay_set import Selection, replay_runs

    times = read_time("--since", since), read_time("--until", until)
    selection = Selection(agent, *times, _LIMIT if limit is None else limit)
    raise typer.Exit(
        replay_runs(
            selection, config, ignore_prompts=ignore_prompts, jobs=jobs, timeout=seconds, report=junit, json=json
        )
    )


def _replay_one(
    run: str, against_current: bool, ignore_prompts: bool, save: Path | None, config: Path | None, json: bool
) -> None:
    recording: Path | bytes = Path(run)
    if not against_current and (ignore_prompts or config or Path(run).is_file()):
        raise UsageError("a saved recording, --ignore-prompts and --config go with --against-current; add it")
    if not Path(run).is_file():
        if Path(run).suffix or Path(run).name != run:
            raise InvalidArgument(f"there is no file {run}; give a run's id, or a file that --save wrote")
        run = whole_run_id(run)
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
    verb = "replies" if step.kind is StepKind.MODEL else "returns"
    if step.replayed:
        verb = f"is {step.verdict or 'replayed'}"
    return subject + verb + ("" if step.output is None else f": {describe_message(step.output, with_role=False)}")
