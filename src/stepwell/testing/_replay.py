"""A recorded run as a regression test."""

import contextvars
import importlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell._config import load_settings
from stepwell._config.files import find_config
from stepwell._config.project import load_env
from stepwell.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Replay:
    """Tells how today's graph behaved on a recorded run. `divergence` is None if it did the same."""

    divergence: str | None
    """The first thing that today's graph does differently, in words."""
    calls: int
    """How many recorded calls it made before that, or in all."""
    output: Any
    """Today's output as plain JSON values, as far as the graph got."""
    error: str | None
    """What today's graph raised."""
    cause: str | None = None
    """The divergence without the run's own values, by which to group the runs that one change affects."""
    step: int | None = None
    """The number of the call at which it diverged, from 1. None if only the output differs."""
    node: str | None = None
    """The node in which it diverged, where that is known."""
    unrecorded: bool = False
    """It stopped at a call that no recording holds, such as one to an embedding model, so the code may be the same."""


def replay(
    recording: bytes | str | os.PathLike[str],
    config: str | os.PathLike[str] | None = None,
    *,
    ignore_prompts: bool = False,
) -> Replay:
    """Run today's graph in this process, on a run's recorded model replies and tool results.

    Loading a recording can construct the objects in it, so use only those of a deployment that you trust.

    Args:
        recording: What `run.recording()` gives, or a file that holds it.
        config: The project's stepwell.toml or langgraph.json; by default, the one in this folder.
        ignore_prompts: Give each model call its node's next reply, whatever it asks.
    """
    path = config_path(config)
    data, name = (recording, "this") if isinstance(recording, bytes) else (Path(recording).read_bytes(), str(recording))
    load_env(settings := load_settings(path))
    rerun = importlib.import_module("stepwell_scheduler.replay.rerun").rerun
    # The caller may be an async test, and a graph's module may call asyncio.run() while it loads.
    with ThreadPoolExecutor(1) as thread:
        result: Replay = thread.submit(contextvars.Context().run, rerun, data, name, settings, ignore_prompts).result()
    return result


def config_path(given: str | os.PathLike[str] | None) -> Path:
    if not (path := Path(given) if given else find_config(Path())):
        raise ConfigError("found no stepwell.toml or langgraph.json in this folder; name the project's config")
    return path
