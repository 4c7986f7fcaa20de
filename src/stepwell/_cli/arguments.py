"""The arguments and options that several commands share, and the parsing of their text."""

import contextlib
import os
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from stepwell._cli.short_ids import whole_run_id, whole_session_id
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument

JSON_SOURCE = "JSON|@FILE|-"

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name, or an assistant's id.")]
Message = Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The user's message.")]
Input = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="The graph's input, in place of TEXT.")]
Priority = Annotated[int, typer.Option(metavar="N", help="From -100 to 100; higher goes first.")]
RunId = Annotated[
    str, typer.Argument(metavar="RUN", help="The run's id, or its first 8 characters.", callback=whole_run_id)
]
CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id.")]
SessionId = Annotated[
    str,
    typer.Argument(
        metavar="SESSION", help="The session's id, or the start that the console shows.", callback=whole_session_id
    ),
]
TIME_HELP = "Such as 2h for two hours ago, or 2030-05-17T09:30."
OnlyCount = Annotated[bool, typer.Option("--count", help="Print only how many there are.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's id, and return at once.")]
ConfigFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A stepwell.toml or langgraph.json.", show_default="the one in this folder"),
]
Secrets = Annotated[
    list[str] | None,
    typer.Option("--secret", metavar="NAME", help="Give the tools this environment variable as a secret. Repeatable."),
]
Limit = Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="How many to list; 0 lists all.")]


class UsageError(typer.BadParameter):
    """Something is missing from the command line, or two things on it do not go together."""

    def format_message(self) -> str:
        return self.message


class ListsByDefault(TyperGroup):
    """Makes a group of commands run `list` when no command is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        names_no_command = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if names_no_command else args)


def session_option(help: str) -> Any:
    return typer.Option(metavar="ID", help=help, callback=whole_session_id)


def read_input(text: str | None, input: str | None) -> Any:
    if (text is None) == (input is None):
        raise UsageError("give the agent either a TEXT, or its whole input with --input JSON")
    return {"messages": [{"role": "user", "content": text}]} if input is None else read_json("--input", input)


def read_json(name: str, given: str) -> Any:
    """Read the value of JSON that is given in place, in a file as `@FILE`, or on standard input as `-`."""
    if given == "-":
        return user_json.parse(name, _read_text(name, sys.stdin.fileno()))
    if given.startswith("@"):
        return user_json.parse(given[1:], _read_text(given[1:], Path(given[1:]).expanduser()))
    try:
        return user_json.parse(name, given)
    except InputTooLarge:
        raise
    except InvalidArgument as error:
        raise InvalidArgument(f"""{error}; write JSON in single quotes, as '{{"a": "b"}}', or pass @FILE""") from None


def read_object(name: str, given: str) -> dict[str, Any]:
    if not isinstance(value := read_json(name, given), dict):
        raise InvalidArgument(f"""{name} must be a JSON object, such as '{{"a": "b"}}'""")
    return value


def read_secrets(names: list[str] | None) -> dict[str, str]:
    """Read secrets from the environment, since every user of the machine can read a command line.

    No error repeats what was given, which may be the secret itself.
    """
    for place, name in enumerate(names or (), 1):
        if not os.environ.get(name):
            raise InvalidArgument(
                f"--secret number {place} names no environment variable that is set; "
                "export the secret, and give only its name"
            )
    return {name: os.environ[name] for name in names or ()}


def _read_text(name: str, source: Path | int) -> str:
    try:
        with open(source, encoding="utf-8-sig", closefd=isinstance(source, Path)) as file:
            return file.read(user_json.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"cannot read {name}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{name} is not UTF-8 text; save it as UTF-8") from None


def read_duration(name: str, given: str | None) -> float | None:
    if given is None:
        return None
    from stepwell._config.units import parse_duration

    try:
        return parse_duration(given)
    except ValueError as error:
        raise InvalidArgument(f"{name}: {error}") from None


def read_time(name: str, given: str | None) -> datetime | None:
    """Read an ISO date or time, which is local unless it says otherwise, or a duration that says how long ago."""
    if given is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(given.strip().upper()).astimezone(UTC)
    try:
        return datetime.now(UTC) - timedelta(seconds=read_duration(name, given) or 0)
    except (InvalidArgument, OverflowError):
        raise InvalidArgument(
            f"{name} is {given!r:.80}; write a time such as 2030-05-17 or 2030-05-17T09:30, or 2h for two hours ago"
        ) from None


def read_day(name: str, given: str | None) -> date | None:
    """Read an ISO date, or the day in UTC of any time that `read_time` takes."""
    with contextlib.suppress(ValueError):
        return date.fromisoformat((given or "").strip())
    return time.date() if (time := read_time(name, given)) else None
