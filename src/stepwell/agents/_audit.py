"""Decides whether a plan's results are fit to answer from."""

import random
from collections.abc import Sequence

from stepwell.agents._executor import Outcome
from stepwell.agents._replies import UnusableReply, as_text, field, json_values

_VERDICTS = dict.fromkeys(("true", "yes", "ok", "pass"), True) | dict.fromkeys(("false", "no", "fail"), False)


def invalid_steps(steps: Sequence[Outcome]) -> list[str]:
    return [f"step {one['id']} ({one['name']}): {one['result']}" for one in steps if one["status"] == "invalid"]


def needs_model(steps: Sequence[Outcome], rate: float, replans: int) -> bool:
    """A turn that has already shown trouble is always in the sample."""
    troubled = replans > 0 or any(step["status"] != "done" for step in steps)
    return rate > 0 and (troubled or random.random() < rate)


def read_verdict(text: str) -> list[str]:
    """The problems that the auditor found."""
    for value in json_values(text):
        if isinstance(value, dict):
            verdict = _VERDICTS.get(str(field(value, "ok", "pass", "passed", "valid", "verdict")).lower())
            if verdict is not None:
                return [] if verdict else [as_text(field(value, "problem", "problems", "reason") or "no reason given")]
    raise UnusableReply('it holds no JSON object with "ok": true or false')
