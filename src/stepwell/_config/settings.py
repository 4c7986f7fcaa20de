"""Every setting, with its type and default. docs/reference/configuration.md describes them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field, PositiveInt, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from stepwell._config.a2a import A2aSettings
from stepwell._config.access import AuthSettings, TlsSettings
from stepwell._config.budgets import BudgetsSettings, PriceSettings
from stepwell._config.checkpointer import CheckpointerSettings
from stepwell._config.crons import CronSettings
from stepwell._config.end_users import UNDER_PROJECT_AUTH, EndUserSettings
from stepwell._config.guardrails import GuardrailSettings
from stepwell._config.hosted import McpSettings, ProviderSettings
from stepwell._config.http import HttpSettings
from stepwell._config.kinds import AgentSource, check_workers
from stepwell._config.memory import MemorySettings
from stepwell._config.section import AnyCase, NoNul, Priority, Section
from stepwell._config.store import StoreSettings
from stepwell._config.tools import ToolSettings, check_fallbacks
from stepwell._config.traces import TraceContent, TraceSettings
from stepwell._config.units import Duration, Size
from stepwell._config.webhooks import WebhookSettings
from stepwell._wire.channels import KEEPALIVE_SECONDS


class ModelCallSettings(Section):
    """Holds `[agents.NAME.models]`: how an agent's model calls are streamed, timed, retried and limited."""

    stream: bool | None = None
    timeout: Duration = 600.0
    retries: Annotated[int, Field(ge=0, le=20)] | None = None
    backoff: Duration = 0.5
    fallbacks: list[str] = []
    max_concurrency: PositiveInt | None = None


class AgentSettings(AgentSource):
    """Holds `[agents.NAME]`: what an agent is, and the limits and policies under which it runs."""

    version: Annotated[str, Field(max_length=256)] | None = None
    max_steps: PositiveInt = 1000
    max_depth: PositiveInt = 4
    max_children: PositiveInt = 32
    model_priority: Priority = 0
    commit: Annotated[Literal["async", "superstep", "buffered"], AnyCase] = "async"
    timeout: Duration | None = None
    overdue_after: Duration = 300.0
    stall_timeout: Duration = 3600.0
    detect_loops: bool = True
    trace_content: TraceContent | None = None
    models: ModelCallSettings = ModelCallSettings()
    memory: MemorySettings | None = None
    guardrails: dict[str, GuardrailSettings] = {}


class SchedulerSettings(Section):
    """Holds `[scheduler]`: a scheduler's capacity and its timeouts."""

    name: str | None = None
    kept: bool = False
    deploy_id: str = ""
    restart_wait: Duration = 60.0
    lease: Duration = 6.0
    grace: Duration = 25.0
    max_runs: PositiveInt = 2000
    urgent_runs: Annotated[int, Field(ge=0)] = 100
    slots: PositiveInt = 1024
    session_slots: PositiveInt | None = None
    block_timeout: Duration = 20.0
    gateway_patience: Duration = 60.0
    ageing: Duration = 30.0
    cache_size: Size = ByteSize(256 * 2**20)


class QueueSettings(Section):
    """Holds `[queue]`: how many runs a tenant may queue, and how many crashes a run may go through."""

    max_runs: PositiveInt = 100_000
    crash_limit: Annotated[int, Field(ge=3)] = 5


class RetentionSettings(Section):
    """Holds `[retention]`: how long a session stays in Redis, and how long each kind of history is kept."""

    hot: Duration = 600.0
    events: Duration = 3600.0
    idle: Duration | None = None
    traces: Duration | None = None
    usage: Duration = 400 * 86_400.0
    session_size: Size | None = None
    feed_entries: PositiveInt = 4096


class Settings(BaseSettings):
    """Holds every setting of a deployment, from its config file and its STEPWELL_ variables."""

    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_", env_nested_delimiter="__", extra="forbid", frozen=True, env_ignore_empty=True
    )

    model: str | None = None
    agents: Annotated[dict[str, AgentSettings], AfterValidator(check_workers)] = {}
    tools: Annotated[dict[str, ToolSettings], AfterValidator(check_fallbacks)] = {}
    mcp: dict[str, McpSettings] = {}
    providers: dict[str, ProviderSettings] = {}
    budgets: BudgetsSettings = BudgetsSettings()
    prices: dict[str, PriceSettings] = {}
    scheduler: SchedulerSettings = SchedulerSettings()
    queue: QueueSettings = QueueSettings()
    retention: RetentionSettings = RetentionSettings()
    traces: TraceSettings = TraceSettings()
    auth: AuthSettings = AuthSettings()
    end_users: EndUserSettings = EndUserSettings()
    tls: TlsSettings = TlsSettings()
    http: HttpSettings = HttpSettings()
    store: StoreSettings = StoreSettings()
    checkpointer: CheckpointerSettings = CheckpointerSettings()
    webhooks: WebhookSettings = WebhookSettings()
    a2a: A2aSettings = A2aSettings()
    crons: CronSettings = CronSettings()

    root: Annotated[Path, NoNul] = Field(default_factory=Path.cwd)
    import_paths: list[Annotated[str, NoNul]] = ["."]
    dependencies: list[Annotated[str, NoNul]] = []
    env: str | dict[str, str] | None = None

    database_url: SecretStr | None = None
    redis_url: str = "redis://127.0.0.1:6379"
    redis_pool_size: PositiveInt = 4
    redis_replicas: Annotated[int, Field(ge=0)] | None = None
    scheduler_address: str = "127.0.0.1:50051"
    state_address: str = "127.0.0.1:50052"
    toolgateway_address: str = "127.0.0.1:50053"
    observer_address: str = "127.0.0.1:50054"
    keepalive: Duration = KEEPALIVE_SECONDS
    secrets_key: SecretStr | None = None
    allow_unauthenticated: bool = False
    log_format: Annotated[Literal["json", "text"], AnyCase] = "json"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"

    @field_validator("end_users")
    @classmethod
    def _leave_to_handlers(cls, given: EndUserSettings, info: ValidationInfo) -> EndUserSettings:
        if (auth := info.data.get("auth")) and auth.path:
            return UNDER_PROJECT_AUTH.model_copy(update=given.model_dump(exclude_unset=True))
        return given

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Let the environment override the file, whose values arrive as arguments."""
        return env_settings, init_settings
