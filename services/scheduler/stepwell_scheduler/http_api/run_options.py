"""What a request for a run may say."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from stepwell.errors import InvalidArgument
from stepwell.v1.scheduler_pb2 import DURABILITY_UNSPECIFIED, Durability, IfBusy
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.turn_request import ACKNOWLEDGED_KEY, Destination, TurnRequest
from stepwell_scheduler.http_api.options import AsList, Names
from stepwell_scheduler.http_api.states import Addressed

Mode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "tools", "events"
]
Modes = Annotated[list[Mode], AsList]


class _Send(Options):
    """A `Send` in a command's `goto`."""

    node: str
    input: Annotated[Any, Field(validation_alias=AliasChoices("input", "args", "arg"))] = None
    lg_name: Literal["Send"] = "Send"
    """LangGraph's JavaScript classes carry their names."""


class CommandOptions(Options):
    """A `Command`, as the SDKs send one."""

    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: Annotated[list[str | _Send], BeforeValidator(lambda to: to if isinstance(to, list) else [to] * bool(to))] = []
    lg_name: Literal["Command"] = "Command"


class _Config(Options):
    """The parts of a LangChain config that a client may give."""

    configurable: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    tags: list[str] = []
    recursion_limit: int | None = None
    max_concurrency: int | None = None
    run_name: str | None = None


class RunOptions(Addressed):
    """The body of a request for a run."""

    assistant_id: str
    input: Any = None
    command: CommandOptions = Field(default_factory=CommandOptions)
    config: _Config | None = None
    context: Any = None
    metadata: dict[str, Any] = {}
    stream_mode: Modes = []
    stream_subgraphs: bool = False
    interrupt_before: Names = []
    interrupt_after: Names = []
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback", "steer"] = "enqueue"
    if_not_exists: Literal["reject", "create"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    after_seconds: Annotated[float, Field(ge=0, le=1e9)] = 0
    webhook: str = ""
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None
    """The older name of the choice between "async" and "exit". `durability` goes before it."""
    # Stepwell always does at least what these ask for.
    stream_resumable: bool = True
    strict_resume: Literal[True] = True

    @model_validator(mode="after")
    def _take_checkpoint_from_config(self) -> Self:
        self.checkpoint_id = self.checkpoint_id or str(self.configurable.get("checkpoint_id") or "")
        return self

    @model_validator(mode="after")
    def _take_input_or_command(self) -> Self:
        if self.command.update or self.command.goto or self.command.resume is not None:
            # Chat front ends send an empty input with their command.
            parts = self.input.values() if isinstance(self.input, dict) else [self.input]
            if any(part not in (None, "", [], {}) for part in parts):
                raise InvalidArgument("a run takes an input or a command, not both")
            self.input = None
        return self

    @property
    def configurable(self) -> dict[str, Any]:
        return self.config.configurable if self.config else {}

    @property
    def _durability(self) -> Durability.ValueType:
        name = self.durability or {True: "async", False: "exit", None: ""}[self.checkpoint_during]
        return Durability.Value(f"DURABILITY_{name.upper()}") if name else DURABILITY_UNSPECIFIED

    def as_turn(self, session_id: str | None, acknowledged: Sequence[str]) -> TurnRequest:
        if session_id is not None and self.on_completion == "delete":
            raise InvalidArgument("Stepwell does not support on_completion='delete' on a thread; delete the thread")
        given = self.configurable.get(ACKNOWLEDGED_KEY) or []
        labels = self.model_dump(include={"metadata", "multitask_strategy", "stream_mode", "stream_subgraphs"})
        if self.config:
            labels["config"] = self.config.model_dump(exclude={"configurable"}, exclude_defaults=True)
        return TurnRequest(
            agent=self.assistant_id,
            session_id=session_id,
            creates_session=self.if_not_exists == "create",
            keeps_session=session_id is not None or self.on_completion == "keep",
            checkpoint_id=self.root_checkpoint(),
            acknowledged=[*acknowledged, *map(str, given if isinstance(given, list) else [given])],
            input=self.input,
            resume=self.command.resume,
            update=self.command.update,
            goto=[to if isinstance(to, str) else Destination(node=to.node, input=to.input) for to in self.command.goto],
            interrupt_before=self.interrupt_before,
            interrupt_after=self.interrupt_after,
            config=self.config.model_dump(exclude_defaults=True) if self.config else None,
            context=self.context,
            metadata=self.metadata,
            labels=labels,
            if_busy=IfBusy.Value(f"IF_BUSY_{self.multitask_strategy.upper()}"),
            durability=self._durability,
            delay_seconds=self.after_seconds,
            webhook_url=self.webhook,
            streams_messages=not {"messages", "messages-tuple"}.isdisjoint(self.stream_mode),
            streams_subgraphs=self.stream_subgraphs,
            stream_modes=self.stream_mode,
        )
