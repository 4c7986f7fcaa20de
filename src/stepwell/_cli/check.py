"""`stepwell check`."""

import contextlib
import importlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwell._cli.arguments import AsJson, ConfigFile
from stepwell._cli.formatting import count
from stepwell._cli.terminal import one_line, show, show_json, show_table
from stepwell.errors import ConfigError


def check(
    config: ConfigFile = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 after a warning too.")] = False,
    json: AsJson = False,
) -> None:
    """List each agent's tools, with their effect and policy. It loads the project, and needs no deployment."""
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
        report = importlib.import_module("stepwell_scheduler.check").check(settings, hosted, problems)
    if json:
        show_json(report)
    else:
        _show(report)
    if report.errors or (strict and report.warnings):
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


def _policy(policy: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in policy.items())
