"""`stepwell versions`."""

from datetime import timedelta
from typing import Annotated

import typer

from stepwell import Client
from stepwell._cli.arguments import TIME_HELP, AsJson, read_time
from stepwell._cli.terminal import show_list


def versions(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's versions.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"Measure the runs accepted since, and not those of a day. {TIME_HELP}"),
    ] = None,
    json: AsJson = False,
) -> None:
    """Compare the versions of each agent."""
    with Client() as client:
        found = client.versions(agent, since=read_time("--since", since))
    show_list(
        found,
        {
            "AGENT": lambda one: one.agent,
            "VERSION": lambda one: one.version,
            "STATE": lambda one: one.state,
            "UNFINISHED": lambda one: one.unfinished_runs,
            "ENDED": lambda one: one.succeeded_runs + one.failed_runs,
            "FAILED": lambda one: None if one.failure_rate is None else f"{one.failure_rate:.1%}",
            "COST/RUN": lambda one: f"${one.mean_usd:.4f}" if one.mean_usd else None,
            "P50": lambda one: _seconds(one.median_latency),
            "P95": lambda one: _seconds(one.p95_latency),
            "SCHEDULERS": lambda one: ", ".join(one.schedulers) or one.scheduler_count or "-",
        },
        empty="No versions.",
        json=json,
    )


def _seconds(latency: timedelta | None) -> str | None:
    return None if latency is None else f"{latency.total_seconds():.2f}s"
