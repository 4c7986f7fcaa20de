"""`stepwell check`."""

import contextlib
import importlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwell._cli.arguments import AsJson, ConfigFile, UsageError
from stepwell._cli.formatting import count
from stepwell._cli.terminal import one_line, show, show_json, show_table
from stepwell.errors import ConfigError


def check(
    config: ConfigFile = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="List this deployment's unfinished runs that the code cannot continue."),
    ] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="With --against: only this agent's runs. Repeatable.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 after a warning too.")] = False,
    json: AsJson = False,
) -> None:
    """List each agent's tools, with their effect and policy. It loads the project, and needs no deployment.

    With --against, it also tries the code on a deployment's unfinished runs, and changes nothing there.
    """
    # A CI variable that is not set must not turn the check off, or point it at another deployment.
    if against is not None and not against.strip():
        raise UsageError("--against is empty; give the deployment's address, as HOST:PORT")
    if agent and not against:
        raise UsageError("--agent goes with --against; add it")
    import asyncio

    from stepwell._config import load_settings
    from stepwell._config.files import find_config
    from stepwell._config.project import load_env
    from stepwell._serving.logs import configure_logs

    if not (config := config or find_config(Path())):
        raise ConfigError("found no stepwell.toml or langgraph.json in this folder; pass --config")
    # What the project prints while it loads must not mix with the report.
    with contextlib.redirect_stdout(sys.stderr):
        settings = load_settings(config)
        configure_logs("check", settings.model_copy(update={"log_format": "text", "log_level": "error"}))
        load_env(settings)
        sources = importlib.import_module("stepwell_toolgateway.hosted.sources")
        hosted, problems = asyncio.run(sources.inspect_sources(settings))
        checks = importlib.import_module("stepwell_scheduler.check")
        report = checks.check(settings, hosted, problems, against, agent or ())
    if json:
        show_json(report)
    else:
        _show(report)
    has_bad_runs = report.runs and (report.runs.incompatible or report.runs.unchecked)
    if report.errors or has_bad_runs or (strict and report.warnings):
        raise typer.Exit(1)


def _show(report: Any) -> None:
    groups = {
        f"Agent {name}{' (incomplete)' if name in report.incomplete else ''}": tools
        for name, tools in report.agents.items()
    }
    for title, tools in (groups | ({"Hosted, in no agent": report.unused} if report.unused else {})).items():
        show(title + ("" if tools else ": no tools found"))
        if tools:
            rows = ([tool.name, tool.effect, tool.source, _policy(tool.policy)] for tool in tools)
            show_table([["TOOL", "EFFECT", "SOURCE", "POLICY"], *rows])
        show("")
    for level, findings in (("warning", report.warnings), ("error", report.errors)):
        for finding in findings:
            show(f"{level}: {one_line(finding)}")
    show(f"{count(len(report.errors), 'error')}, {count(len(report.warnings), 'warning')}.")
    if report.runs:
        _show_runs(report.runs)


def _show_runs(runs: Any) -> None:
    for title, findings in (("cannot be continued", runs.incompatible), ("could not be checked", runs.unchecked)):
        if findings:
            show(f"\nRuns that {title}")
            rows = ([one.run, one.tenant, one.agent, one.state, one_line(one.reason)] for one in findings)
            show_table([["RUN", "TENANT", "AGENT", "STATE", "REASON"], *rows])
    total = count(runs.compatible + len(runs.incompatible) + len(runs.unchecked), "unfinished run")
    scope = "all tenants" if runs.tenant is None else f"the tenant {runs.tenant!r}"
    unchecked = f", {len(runs.unchecked):,} could not be checked" if runs.unchecked else ""
    show(f"\n{total} in {scope}: {runs.compatible:,} can continue, {len(runs.incompatible):,} cannot{unchecked}.")


def _policy(policy: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in policy.items())
