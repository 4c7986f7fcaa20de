"""Writes the commands that pages suggest, such that each runs as it is printed."""

import contextlib
import re
import shlex
from contextvars import ContextVar

from markupsafe import Markup

from stepwell._client.address import DEFAULT_ADDRESS, TLS_PREFIX
from stepwell._config import Settings
from stepwell._tools.advice import without_advice

# An error can quote anyone's text, so these are only the commands that Stepwell's own errors suggest.
_QUOTED = re.compile(r"`(stepwell (?:runs|crons|keys|webhooks|(?:runs calls|budgets) [^`\n]+))`")
_OWN_ERRORS = ("BudgetExceeded", "CostBreakerOpen")
_environment: ContextVar[str] = ContextVar("environment", default="")


def use_deployment(settings: Settings) -> None:
    """Make this request's commands reach the scheduler that the console reads through."""
    address = (TLS_PREFIX if settings.tls.cert else "") + settings.scheduler_address
    _environment.set("" if address == DEFAULT_ADDRESS else f"STEPWELL_ADDRESS={shlex.quote(address)} ")


def command(*words: object) -> Markup:
    line = shlex.join(["stepwell", *map(str, words)])
    return Markup('<code class="whole command">{}{}</code>').format(_environment.get(), line)


def explain(message: str) -> Markup:
    """Return an error's message as a person should read it: with its commands whole, and no advice for a model."""
    pieces = _QUOTED.split(without_advice(message))
    return Markup().join(_quoted_command(one) if at % 2 else one for at, one in enumerate(pieces))


def explain_error(message: str, type: str = "") -> str:
    """Do the same for the error of a graph or a tool, in which only a budget's command is Stepwell's own."""
    return explain(message) if type in _OWN_ERRORS else without_advice(message)


def _quoted_command(line: str) -> str:
    """What a shell would take for more than one command stays prose."""
    with contextlib.suppress(ValueError):
        if shlex.join(words := shlex.split(line)) == line:
            return command(*words[1:])
    return f"`{line}`"
