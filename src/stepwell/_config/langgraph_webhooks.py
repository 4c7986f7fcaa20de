"""The `webhooks` section of a langgraph.json, which differs in form from Stepwell's `[webhooks]`."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from stepwell._config.access import check_host
from stepwell._config.section import Section


def _check_domain(domain: str) -> str:
    return "*." * domain.strip().startswith("*.") + check_host(domain.strip().removeprefix("*."))


def _check_loopback(is_disabled: bool) -> bool:
    if not is_disabled:
        raise ValueError(
            "Stepwell does not support a webhook with a relative URL; name a whole one, and remove the key"
        )
    return is_disabled


class _UrlPolicy(Section):
    """Holds `webhooks.url`: where a run's webhook may go."""

    allowed_domains: list[Annotated[str, AfterValidator(_check_domain)]] = []
    allowed_ports: list[Annotated[int, Field(ge=1, le=65_535)]] = []
    require_https: bool = True
    max_url_length: int | None = None
    disable_loopback: Annotated[bool, AfterValidator(_check_loopback)] = True

    def allowed_hosts(self) -> list[str]:
        schemes = ["https"] if self.require_https else ["https", "http"]
        ports = [f":{port}" for port in self.allowed_ports] or [""]
        return [f"{scheme}://{domain}{port}" for domain in self.allowed_domains for scheme in schemes for port in ports]


class _Webhooks(Section):
    """Holds `webhooks`."""

    url: _UrlPolicy = _UrlPolicy()
    headers: dict[str, str] = {}
    env_prefix: str | None = None


class LangGraphWebhooks(Section):
    """Holds the section under its own key, so that an error names the whole path."""

    webhooks: _Webhooks

    def as_settings(self) -> dict[str, Any]:
        section = self.webhooks
        return (
            section.model_dump(exclude={"url"}, exclude_unset=True)
            | section.url.model_dump(include={"max_url_length"}, exclude_unset=True)
            | {"allowed_hosts": section.url.allowed_hosts()}
        )
