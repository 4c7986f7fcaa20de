"""The sections of a langgraph.json that configure LangGraph's own server."""

import json

import pytest
from structlog.testing import capture_logs

from stepwell._config import load_settings
from stepwell.errors import ConfigError


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("_STEPWELL_WARNED", "")

    def write(**sections):
        (path := tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"a": "a.py:graph"}, **sections}))
        return path

    return write


def test_hosts_are_taken_and_the_rest_is_named_once(write):
    http = {"cors": {"allow_origins": ["https://App.example.com/"], "max_age": 5}, "app": "app.py:app"}
    path = write(http=http, webhooks={"url": {"allowed_domains": ["*.example.com"]}}, store={"index": {"dims": 1}})
    path.with_name("stepwell.toml").write_text('[http]\nhosts = ["agents.example.com"]')

    with capture_logs() as logs:
        alone, laid_over = load_settings(path), load_settings(path.with_name("stepwell.toml"))

    assert alone.http.cors_origins == laid_over.http.cors_origins == ["https://app.example.com"]
    assert (laid_over.http.hosts, alone.webhooks.allowed_hosts) == (
        ["agents.example.com"],
        ["https://*.example.com:443"],
    )
    assert [one["keys"] for one in logs] == [["http.cors.max_age", "http.app", "store"]]


def test_every_origin_is_never_admitted(write):
    with capture_logs() as logs:
        settings = load_settings(write(http={"cors": {"allow_origins": ["*"]}}))

    assert (settings.http.cors_origins, logs[0]["keys"]) == ([], ["http.cors.allow_origins"])
    with pytest.raises(ConfigError, match="is not an origin"):
        load_settings(write(http={"cors": {"allow_origins": ["app.example.com"]}}))
