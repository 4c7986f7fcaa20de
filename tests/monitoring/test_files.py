"""What is in deploy/, without a deployment."""

import re
import subprocess

import pytest
import yaml

from tests.monitoring.prometheus import ALERTS, DEPLOY, MANUAL, program


@pytest.mark.parametrize(
    "command", ["check config prometheus.yml prometheus.compose.yml", "test rules alerts.test.yml"]
)
def test_promtool_passes(command):
    result = subprocess.run(
        [program("promtool"), *command.split()], cwd=DEPLOY / "prometheus", capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_tested_both_firing_and_quiet_and_links_to_its_runbook_entry():
    tests = yaml.safe_load((DEPLOY / "prometheus/alerts.test.yml").read_text())["tests"]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}

    assert tested == {(name, fires) for name in ALERTS for fires in (True, False)}
    assert re.findall(r"(?m)^### (Stepwell\w+)\n\n(\w+)", MANUAL) == [
        (name, alert["labels"]["severity"].title()) for name, alert in ALERTS.items()
    ]
    for name, alert in ALERTS.items():
        assert alert["annotations"]["runbook"] == f"docs/guides/monitoring.md#{name.lower()}"
