"""The test's side of agents/spenders.py."""

import json
import urllib.request
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families

from stepwell_scheduler.policies.budgets import prices
from tests.support.provider import LocalProvider

CONFIG = Path(__file__).parent / "agents/stepwell.toml"
CALL, CALL_USD = 200, 0.0011
"""What one of the spender's calls reserves, and by default also costs."""


def shop_server():
    """Its replies are the JSON in the user's last message."""

    def dictated(messages):
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        return json.loads(messages[start]["content"])[sum(one["role"] == "assistant" for one in messages[start:])]

    return LocalProvider(dictated)


def list_prices():
    """Price calls, in this process, as on the day on which the local provider's list was right."""
    return mock.patch.object(prices, "datetime", mock.Mock(now=lambda _: datetime(2026, 12, 30, tzinfo=UTC)))


def ending(run):
    return f"{run.state} {run.reason}" if run.reason else str(run.state)


def notices(handle):
    return [event.data["message"] for event in handle.events() if event.kind == "NOTICE"]


def metric(deployment, service, name, **labels):
    total = 0
    for process in deployment.processes(service):
        with urllib.request.urlopen(process["metrics"]) as page:
            for family in text_string_to_metric_families(page.read().decode()):
                total += sum(
                    one.value for one in family.samples if one.name == name and labels.items() <= one.labels.items()
                )
    return total
