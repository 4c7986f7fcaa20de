"""What A2A's agent cards say that a request cannot tell. docs/guides/a2a.md describes these."""

from typing import Annotated

from pydantic import Field

from stepwell._config.hosted import Url
from stepwell._config.section import Section


class A2aSettings(Section):
    """Holds `[a2a]`: the agent of a request that names none, and the addresses at which clients reach a scheduler."""

    default_agent: str | None = None
    url: Url | None = None
    grpc_address: Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")] | None = None
