import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.testing import tool_call
from tests.client.talking import saying, texts
from tests.support.deployments import ForkedDeployment
from tests.support.provider import LocalProvider

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "examples" / "support" / "stepwell.toml"


def python(*words):
    env = os.environ | {"STEPWELL_MODEL": ""}
    result = subprocess.run([sys.executable, *words], cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_demo_survives_its_crash_with_one_refund():
    printed = python("examples/demo.py")

    assert "Order 7 (copper kettle) is shipped" in printed
    assert "I have refunded $49.99" in printed.partition("kill -9")[2]
    assert "tool refund_order" in printed.partition("$ stepwell trace")[2]
    assert "SUCCEEDED on attempt 2. Refunds in the shop's database: 1." in printed
    assert printed.partition("The person approves")[2].count(", replayed\n") == 3
    assert "The apology paid for 3 model calls, and 3 were replayed." in printed


def test_the_example_uses_the_model_that_the_environment_names(tmp_path):
    def script(messages):
        return "Refunded." if messages[-1]["role"] == "tool" else tool_call("refund_order", order_id=5)

    with LocalProvider(script) as api:
        env = {"STEPWELL_MODEL": "openai:any", "OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": "unused"}
        with ForkedDeployment(CONFIG, env=env | {"SUPPORT_DB": str(tmp_path / "shop.db")}) as stepwell:
            result = stepwell.client.submit("support", saying("The lamp is broken.")).wait(60)

    assert "support: using openai:any" in stepwell.log()
    assert texts(result.output)[-1] == "Refunded."
    assert result.usage.total_tokens == api.total_tokens > 0
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        assert shop.execute("SELECT order_id, cents FROM refunds").fetchall() == [(5, 2400)]


@pytest.mark.slow
def test_the_benchmark_reports_a_system():
    printed = python("-m", "benchmarks", "--workloads=guarded-1", "--systems=memory", "--repeats=1", "--scale=0.1")
    name, cpu_ms_a_step, *_ = printed.splitlines()[3].split()

    assert name == "memory"
    assert float(cpu_ms_a_step) > 0
