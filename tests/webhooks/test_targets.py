"""The check of a URL, which makes no connection."""

import pytest
from pydantic import ValidationError

from stepwell._config.webhooks import WebhookSettings
from stepwell.errors import InvalidArgument
from stepwell_scheduler.app.webhook_targets import check_allowed

SECRET = "whsec_" + "A" * 32
SETTINGS = WebhookSettings(secret=SECRET, allowed_hosts=["Hooks.Example.com", "*.example.org", "http://app.test:8000/"])


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.example.com",
        "HTTPS://HOOKS.example.com:443/a?b=@c",
        "https://a.b.example.org/",
        "http://app.test:8000",
    ],
)
def test_a_listed_host_is_allowed(url):
    assert check_allowed(url, SETTINGS) is None


@pytest.mark.parametrize(
    "url",
    [
        "http://hooks.example.com",
        "https://hooks.example.com:8443",
        "https://hooks.example.com.other.test",
        "https://hooks.example.com@other.test",
        "https://other.test\\@hooks.example.com",
        "https://other.test#.example.org",
        "https://example.org",
        "https://badexample.org",
        "https://xn--a.example.org",
        "https://hooks.example.com/a\r\nb: c",
        "https://hooks.example.com/" + "a" * 3000,
        "/runs",
    ],
    ids=lambda url: url[:50],
)
def test_any_other_is_refused(url):
    with pytest.raises(InvalidArgument, match=r"allowed_hosts|whole URL"):
        check_allowed(url, SETTINGS)


def test_nothing_is_sent_unsigned():
    with pytest.raises(InvalidArgument, match="STEPWELL_WEBHOOKS__SECRET"):
        check_allowed("https://hooks.example.com", WebhookSettings(allowed_hosts=["hooks.example.com"]))
    with pytest.raises(ValidationError, match="openssl rand"):
        WebhookSettings(secret="hunter2")


def test_a_change_of_secret_signs_with_both_and_tenants_share_none():
    both = WebhookSettings(secret=f"{SECRET}, whsec_{'B' * 32}\r\n")

    assert both.secrets("default") == [SECRET, f"whsec_{'B' * 32}"]
    assert len({secret for tenant in ("default", "a", "b") for secret in both.secrets(tenant)}) == 6
