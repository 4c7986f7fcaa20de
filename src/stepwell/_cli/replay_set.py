"""`stepwell replay` for a set of runs: choosing them, showing progress, and the report."""

import contextlib
import itertools
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stepwell import Client, Run, RunState
from stepwell._cli import junit
from stepwell._cli.formatting import count
from stepwell._cli.terminal import note, one_line, show, show_json
from stepwell._config import load_settings
from stepwell.errors import StepwellError, UnknownAgent
from stepwell.testing._replay import config_path
from stepwell.testing._replay_set import RunReplay, SetOptions, Verdict, replay_set

NOTHING_REPLAYED = 4
"""The exit status for a set that is empty, or whose runs were all skipped."""
_MAX_DEFAULT_JOBS = 8
_PROGRESS_SECONDS = 5.0
_HEADINGS = {Verdict.DIFFERENT: "Different", Verdict.ERROR: "Error", Verdict.SKIPPED: "Skipped"}


class Selection(NamedTuple):
    """Says which runs are in the set. A limit of 0 takes all."""

    agent: str | None
    since: datetime | None
    until: datetime | None
    limit: int


def replay_runs(
    selection: Selection,
    config: Path | None,
    *,
    ignore_prompts: bool,
    jobs: int | None,
    timeout: float,
    report: Path | None,
    json: bool,
) -> int:
    """Replay the set, report on it, and return the exit status."""
    # First, so that a bad path shows at once, and a job that is cut off leaves no earlier job's report.
    junit.write(report, [], "The replays did not finish.")
    try:
        agents = load_settings(config := config_path(config)).agents
        if selection.agent is not None and selection.agent not in agents:
            raise UnknownAgent(f"no agent {selection.agent!r:.80}; this project has: {', '.join(agents) or 'none'}")
        options = SetOptions(config, agents, ignore_prompts, jobs or _default_jobs(), timeout)
        with Client() as client:
            runs = _choose(client, selection)
            by_id = {one.run: one for one in _with_progress(replay_set(client, runs, options), len(runs))}
    except StepwellError as error:
        junit.write(report, [], f"The replays did not finish: {error}")
        raise
    results = [by_id[run.id] for run in runs]
    totals = Counter(one.verdict for one in results)
    problem = None
    if totals[Verdict.SKIPPED] == len(results):
        problem = f"Nothing was replayed: {'every run was skipped' if results else 'no ended or paused run matches'}."
    junit.write(report, results, problem)
    if json:
        show_json({"totals": {verdict: totals[verdict] for verdict in Verdict}, "runs": results})
    elif results:
        _show(results)
    if problem:
        note(problem)
        return NOTHING_REPLAYED
    return 1 if totals[Verdict.DIFFERENT] or totals[Verdict.ERROR] else 0


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_JOBS)


def _choose(client: Client, selection: Selection) -> list[Run]:
    """Give the newest runs that match. One that is queued or running has no whole recording yet."""
    found = client.runs(agent=selection.agent, since=selection.since, until=selection.until)
    stopped = (run for run in found if run.state not in (RunState.QUEUED, RunState.RUNNING))
    return list(itertools.islice(stopped, selection.limit or None))


def _with_progress(results: Generator[RunReplay, None, None], total: int) -> Iterator[RunReplay]:
    """Show a bar on a terminal, and otherwise a line now and then."""
    console, totals, shown_at = Console(stderr=True), Counter[Verdict](), time.monotonic()
    has_bar = sys.stderr.isatty() and console.is_interactive
    if total and not has_bar:
        note(f"Replaying {count(total, 'run')}.")
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.closing(results))
        progress = Progress(*columns, console=console, transient=True)
        bar = (stack.enter_context(progress) if has_bar else progress).add_task("Replaying", total=total)
        for done, result in enumerate(results, 1):
            totals[result.verdict] += 1
            progress.update(bar, advance=1, description=_tally(totals))
            if not has_bar and done < total and time.monotonic() > shown_at + _PROGRESS_SECONDS:
                note(f"{done:,} of {total:,}: {_tally(totals)}.")
                shown_at = time.monotonic()
            yield result


def _show(results: Sequence[RunReplay]) -> None:
    for verdict, heading in _HEADINGS.items():
        groups = defaultdict(list)
        for result in results:
            if result.verdict is verdict:
                groups[result.cause or ""].append(result)
        for cause, group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
            show(f"{heading}, {count(len(group), 'run')}: {one_line(cause)}")
            for result in group:
                show(f"  {result.run}  {result.agent}  {result.place}".rstrip())
            if (example := group[0].detail) and example.removesuffix(".") != cause:
                show("  In the first:\n" + "\n".join(f"    {line}" for line in example.splitlines()))
            show("")
    show(f"{count(len(results), 'run')}: {_tally(Counter(one.verdict for one in results))}.")


def _tally(totals: Counter[Verdict]) -> str:
    same, different, errors, skipped = (totals[verdict] for verdict in Verdict)
    return f"{same:,} same, {different:,} different, {count(errors, 'error')}, {skipped:,} skipped"
