"""`stepwell webhooks`."""

from collections.abc import Callable
from typing import Annotated

import typer

from stepwell import Client, Webhook
from stepwell._cli.arguments import AsJson, ConfigFile, ListsByDefault
from stepwell._cli.terminal import show, show_json, show_list
from stepwell.errors import ConfigError

app = typer.Typer(cls=ListsByDefault, help="List failed webhooks, and send them again. With no command, lists them.")

_COLUMNS: dict[str, Callable[[Webhook], object]] = {
    "WEBHOOK": lambda webhook: webhook.id,
    "STATE": lambda webhook: webhook.state,
    "URL": lambda webhook: webhook.url or "webhooks.url",
    "FAILURES": lambda webhook: webhook.failures,
    "NEXT TRY": lambda webhook: webhook.retry_time or "given up",
    "ERROR": lambda webhook: webhook.error,
}


@app.command("list")
def list_webhooks(json: AsJson = False) -> None:
    """List the failed and undelivered webhooks, newest first."""
    with Client() as client:
        show_list(client.webhooks(), _COLUMNS, empty="No webhook is failing.", json=json)


@app.command("retry")
def retry_webhook(
    id: Annotated[str, typer.Argument(metavar="WEBHOOK", help="The webhook's id.")], json: AsJson = False
) -> None:
    """Send a webhook again now, with all its tries."""
    with Client() as client:
        webhook = client.retry_webhook(id)
    if json:
        show_json(webhook)
    else:
        show(f"Webhook {webhook.id} is due now.")


@app.command("secret")
def show_secret(
    tenant: Annotated[str, typer.Option(metavar="NAME", help="The tenant whose receivers will use it.")],
    config: ConfigFile = None,
) -> None:
    """Print the secret that signs a tenant's webhooks. It is worked out here, from STEPWELL_WEBHOOKS__SECRET."""
    from stepwell._config import load_settings

    if not (secrets := load_settings(config).webhooks.secrets(tenant)):
        raise ConfigError("set STEPWELL_WEBHOOKS__SECRET to the one that the schedulers have")
    show("\n".join(secrets))
