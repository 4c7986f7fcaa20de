"""scripts/check_install.sh tries the same in environments that really lack the packages."""

from importlib import metadata

import pytest

from stepwell._config import Settings
from stepwell._serving.telemetry import exports_spans
from stepwell.errors import ConfigError
from stepwell_toolgateway.hosted.sources import inspect_sources


@pytest.fixture
def installed(monkeypatch):
    """Versions by package, in place of the real ones. None stands for a package that is absent."""
    versions, real = {}, metadata.version

    def version(name):
        if found := versions.get(name, real(name)):
            return found
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", version)
    return versions


@pytest.mark.parametrize(("version", "cause"), [(None, "mcp is not installed"), ("1.30.0", "1.30.0 is installed")])
async def test_only_a_hosted_mcp_server_needs_its_extra(installed, version, cause, monkeypatch):
    monkeypatch.setattr("stepwell_toolgateway.hosted.sources.enter_project", lambda settings: None)
    installed["mcp"] = version

    assert await inspect_sources(Settings()) == ([], [])
    with pytest.raises(ConfigError, match=rf"\[mcp.crm\] needs `pip install 'stepwell\[mcp\]'`: .*{cause}"):
        await inspect_sources(Settings(mcp={"crm": {"command": ["no-such-program"]}}))


def test_only_an_otlp_endpoint_needs_its_extra(installed, monkeypatch, tmp_path):
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    installed["opentelemetry-sdk"] = None
    assert not exports_spans()

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"unix:{tmp_path}/collector")
    with pytest.raises(ConfigError, match=r"stepwell\[otlp\]'`: opentelemetry-sdk is not installed"):
        exports_spans()

    installed.clear()
    installed["mcp"] = None
    assert exports_spans()
