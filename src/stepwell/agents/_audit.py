"""Decides whether a plan's results are fit to answer from."""

import random
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import ensure_config

from stepwell._wire.segment_ids import RUN_ID_KEY
from stepwell.agents._executor import Outcome
from stepwell.agents._replies import UnusableReply, as_text, field, json_values

_VERDICTS = dict.fromkeys(("true", "yes", "ok", "pass"), True) | dict.fromkeys(("false", "no", "fail"), False)


def invalid_steps(steps: Sequence[Outcome]) -> list[str]:
    return [f"step {one['id']} ({one['name']}): {one['result']}" for one in steps if one["status"] == "invalid"]


def needs_model(steps: Sequence[Outcome], rate: float, replans: int) -> bool:
    """Say whether a model must audit this turn. A turn that has already shown trouble is always in the sample."""
    troubled = replans > 0 or any(step["status"] != "done" for step in steps)
    # The run's id decides, so that a replay makes the same choice.
    given = ensure_config()["configurable"]
    draw = random.Random(str(given.get(RUN_ID_KEY) or given.get("run_id") or "") or None).random()
    return rate > 0 and (troubled or draw < rate)


def read_verdict(text: str) -> list[str]:
    """Return the problems that the auditor found."""
    verdicts: dict[bool, dict[str, Any]] = {}
    for value in json_values(text):
        if isinstance(value, dict):
            word = str(field(value, "ok", "pass", "passed", "valid", "verdict")).lower()
            if word in _VERDICTS:
                verdicts.setdefault(_VERDICTS[word], value)
    if not verdicts:
        raise UnusableReply('it holds no JSON object with "ok": true or false')
    # A result that the auditor quotes can have an "ok" of its own.
    if len(verdicts) > 1:
        raise UnusableReply("it holds both a pass and a failure; give the verdict alone")
    if True in verdicts:
        return []
    return [as_text(field(verdicts[False], "problem", "problems", "reason") or "no reason given")]
