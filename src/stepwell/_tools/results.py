"""Formats a tool's result, and cuts it to size."""

import json
import string

from stepwell._config.tools import ToolPolicy
from stepwell._wire.user_json import MAX_BYTES


def format_result(text: str, policy: ToolPolicy, run_id: str, call_id: str) -> tuple[str, str | None]:
    """Return the text that the model gets and, if that is only an excerpt, the whole to keep.

    Both are within their limits.
    """
    if policy.template is not None:
        text = string.Template(policy.template).safe_substitute({"result": text} | _fields(text))
    whole = text.encode(errors="replace")
    if len(whole) <= policy.max_result:
        return whole.decode(), None
    marker = f"\n[Cut from {len(whole):,} bytes. An operator can read all: stepwell tools result {run_id} {call_id}]\n"
    room = policy.max_result - len(marker)
    head, tail = whole[: room - room // 4], whole[-(room // 4) :]
    return head.decode(errors="ignore") + marker + tail.decode(errors="ignore"), whole[:MAX_BYTES].decode(
        errors="ignore"
    )


def _fields(text: str) -> dict[str, str]:
    try:
        fields = json.loads(text).items()
    except (ValueError, RecursionError, AttributeError):
        return {}
    return {key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in fields}
