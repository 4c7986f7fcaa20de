"""The sections of a langgraph.json that configure a server: each key is honoured, or stops the start."""

import json

import pytest

from stepwell._config import load_settings
from stepwell._config.webhooks import WebhookSettings
from stepwell.errors import ConfigError
from stepwell_scheduler.webhooks.headers import fill_headers


@pytest.fixture
def write(tmp_path):
    def write(**sections):
        (path := tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"a": "a.py:graph"}, **sections}))
        return path

    return write


def test_a_stepwell_toml_adds_to_the_sections_key_by_key(write):
    cors = {"allow_origins": ["https://App.example.com/", "*"], "max_age": 5}
    path = write(http={"cors": cors, "mount_prefix": "/api/", "configurable_headers": {"include": ["X-Plan"]}})
    path.with_name("stepwell.toml").write_text("[http.cors]\nmax_age = 9")

    http = load_settings(path.with_name("stepwell.toml")).http

    assert (http.cors.allow_origins, http.cors.max_age) == (["https://app.example.com", "*"], 9)
    assert (http.mount_prefix, http.configurable_headers.includes) == ("/api", ["x-plan"])


@pytest.mark.parametrize(
    ("policy", "hosts"),
    [
        ({}, ["https://*.example.com:443"]),
        ({"require_https": False}, ["https://*.example.com:443", "http://*.example.com:80"]),
        (
            {"allowed_ports": [443, 8443], "disable_loopback": True},
            ["https://*.example.com:443", "https://*.example.com:8443"],
        ),
    ],
)
def test_the_policy_on_webhooks_urls_becomes_a_list_of_hosts(write, policy, hosts):
    url = {"allowed_domains": ["*.example.com"], "max_url_length": 99, **policy}

    webhooks = load_settings(write(webhooks={"url": url})).webhooks

    assert (webhooks.allowed_hosts, webhooks.max_url_length) == (hosts, 99)


@pytest.mark.parametrize(
    "sections",
    [
        {
            "python_version": "3.12",
            "dockerfile_lines": ["RUN true"],
            "_INTERNAL_docker_tag": "x",
            "ui_config": {"shared": []},
        },
        {"http": {"cors": None, "middleware_order": None, "logging_headers": {"includes": None}}},
        {"store": {"index": None, "ttl": None}},
        {"store": {"ttl": {"refresh_on_read": None}}},
        {"encryption": None, "ui": {}, "webhooks": {}},
        {"ui": {"a": "./ui.tsx"}, "http": {"disable_ui": True}},
    ],
)
def test_a_key_that_changes_nothing_in_a_server_is_passed_over(write, sections):
    assert list(load_settings(write(**sections)).agents) == ["a"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"encryption": {"path": "e.py:e"}}, "does not support 'encryption'"),
        ({"priority": {"path": "p.py:p"}}, "does not support 'priority'"),
        ({"ui": {"a": "./ui.tsx"}}, "does not support 'ui'"),
        ({"graphs": {"a": {"path": "a.py:graph", "config": {}}}}, "unknown key 'graphs.a.config'"),
        ({"http": {"disable_thread": True}}, "unknown key 'http.disable_thread'; did you mean 'disable_threads'"),
        ({"http": "app.py:app"}, "http: it should be a table"),
        ({"http": {"mount_prefix": "api"}}, "http.mount_prefix: 'api' is not a path"),
        ({"http": {"middleware_order": "last"}}, "http.middleware_order"),
        ({"http": {"cors": {"allow_origins": ["app.example.com"]}}}, "http.cors.allow_origins.0: .* is not an origin"),
        ({"http": {"cors": {"allow_origin_regex": "("}}}, "http.cors.allow_origin_regex: .* is not a regular"),
        ({"http": {"cors": {"allow_methods": ["GET, POST"]}}}, "http.cors.allow_methods.0: .* its own entry"),
        ({"webhooks": {"url": {"disable_loopback": False}}}, "webhooks.url.disable_loopback: Stepwell does not"),
        ({"webhooks": {"url": {"allowed_domains": ["*"]}}}, "webhooks.url.allowed_domains.0: .* is not a host"),
        ({"webhooks": {"url": {"allowed_port": [1]}}}, "unknown key 'webhooks.url.allowed_port'"),
    ],
)
def test_any_other_key_stops_the_start_by_name(write, sections, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(write(**sections))


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"x-a": "${{ env.HOME }}"}, "HOME does not begin with LG_WEBHOOK_"),
        ({"x-a": "${{ env.LG_WEBHOOK_UNSET }}"}, "LG_WEBHOOK_UNSET is not set"),
        ({"x-a": "${{ secrets.A }}"}, "write a variable as"),
        ({"x-a": "a\r\nx-b: b"}, "one line of ASCII"),
        ({"Content-Length": "1"}, "a header of that name"),
    ],
)
def test_a_webhooks_header_is_checked(headers, message):
    with pytest.raises(ConfigError, match=message):
        fill_headers(WebhookSettings(headers=headers))
