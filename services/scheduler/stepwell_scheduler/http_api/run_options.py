"""What a request for a run may say, and the parts of it that state stores."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell.v1.run_state_pb2 import Turn
from stepwell_scheduler.app.recording import STEERED
from stepwell_scheduler.engine.run_config import is_reserved
from stepwell_scheduler.http_api.options import AsList, Names, Options
from stepwell_scheduler.http_api.states import Addressed

Mode = Literal["values", "updates", "messages", "messages-tuple", "custom"]
Modes = Annotated[list[Mode], AsList]

_MAX_LABEL_BYTES = 64 * 2**10
_ACKNOWLEDGED = "acknowledged_call_ids"


class _Send(Options):
    node: str
    input: Annotated[Any, Field(validation_alias=AliasChoices("input", "args", "arg"))] = None
    lg_name: Literal["Send"] = "Send"
    """LangGraph's JavaScript classes carry their names."""


class _Command(Options):
    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: Annotated[list[str | _Send], BeforeValidator(lambda to: to if isinstance(to, list) else [to] * bool(to))] = []
    lg_name: Literal["Command"] = "Command"


class _Config(Options):
    configurable: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    tags: list[str] = []
    recursion_limit: int | None = None
    max_concurrency: int | None = None
    run_name: str | None = None


class RunOptions(Addressed):
    assistant_id: str
    input: Any = None
    command: _Command = Field(default_factory=_Command)
    config: _Config | None = None
    context: Any = None
    metadata: dict[str, Any] = {}
    stream_mode: Modes = []
    stream_subgraphs: bool = False
    interrupt_before: Names = []
    interrupt_after: Names = []
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback"] = "enqueue"
    if_not_exists: Literal["reject", "create"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    after_seconds: Annotated[float, Field(ge=0, le=1e9)] = 0
    webhook: str = ""
    # Stepwell always does at least what these ask for.
    stream_resumable: bool = True
    durability: Literal["sync", "async"] = "sync"
    checkpoint_during: Literal[True] = True
    strict_resume: Literal[True] = True

    @model_validator(mode="after")
    def _take_checkpoint_from_config(self) -> Self:
        self.checkpoint_id = self.checkpoint_id or str(self.configurable.get("checkpoint_id") or "")
        return self

    @model_validator(mode="after")
    def _take_input_or_command(self) -> Self:
        if self.steers or self.command.resume is not None:
            # Chat front ends send an empty input with their command.
            parts = self.input.values() if isinstance(self.input, dict) else [self.input]
            if any(part not in (None, "", [], {}) for part in parts):
                raise InvalidArgument("a run takes an input or a command, not both")
            self.input = None
        return self

    @property
    def streams_messages(self) -> bool:
        return not {"messages", "messages-tuple"}.isdisjoint(self.stream_mode)

    @property
    def configurable(self) -> dict[str, Any]:
        return self.config.configurable if self.config else {}

    @property
    def acknowledged(self) -> list[str]:
        given = self.configurable.get(_ACKNOWLEDGED) or []
        return list(map(str, given if isinstance(given, list) else [given]))

    @property
    def steers(self) -> bool:
        return bool(self.command.update or self.command.goto)

    @property
    def sends(self) -> list[_Send]:
        return [to for to in self.command.goto if isinstance(to, _Send)]

    @property
    def nodes(self) -> set[str]:
        """Those that it names."""
        targets = (to if isinstance(to, str) else to.node for to in self.command.goto)
        return {*targets, *self.interrupt_before, *self.interrupt_after} - {"*", "__end__"}

    def config_json(self, earlier: str = "") -> str:
        """A RemoteGraph inside a graph passes on that graph's own ids and bookkeeping, which are left out."""
        config = self.config.model_dump(exclude_defaults=True) if self.config else json.loads(earlier or "{}")
        config["metadata"] = config.get("metadata", {}) | self.metadata
        for section in ("configurable", "metadata"):
            given = config.pop(section, {})
            if kept := {key: one for key, one in given.items() if not is_reserved(key) and key != _ACKNOWLEDGED}:
                config[section] = kept
        return json.dumps(config, ensure_ascii=False)

    def turn(self) -> Turn:
        command = self.command.model_dump(include={"update", "goto"})
        return Turn(
            subgraphs=self.stream_subgraphs,
            command_json=json.dumps(command, ensure_ascii=False) if self.steers else "",
            interrupt_before=self.interrupt_before,
            interrupt_after=self.interrupt_after,
        )

    def labels_json(self) -> str:
        labels = self.model_dump(include={"metadata", "multitask_strategy", "stream_mode", "stream_subgraphs"})
        labels |= {STEERED: True} if self.steers else {}
        labels |= (
            {"config": self.config.model_dump(exclude={"configurable"}, exclude_defaults=True)} if self.config else {}
        )
        return user_json.check_size("a run's metadata", json.dumps(labels, ensure_ascii=False), _MAX_LABEL_BYTES)
