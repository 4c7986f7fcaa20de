import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_javascript_sdk_and_its_react_hook_work(stepwell, tenant, key, tmp_path):
    subprocess.run([ROOT / "scripts" / "install.sh", "langgraph_sdk"], check=True)
    (tmp_path / "node_modules").symlink_to(ROOT / ".tools" / "langgraph-sdk" / "node_modules")
    suite = shutil.copy(Path(__file__).with_name("js") / "suite.mjs", tmp_path)
    path = f"{os.environ['PATH']}:{ROOT / '.tools' / 'node' / 'bin'}"
    env = {"API_URLS": " ".join(stepwell.http_urls), "KEY": key, "PATH": path}
    env["USER_KEY"] = stepwell.key(tenant=tenant, user="ann")

    ran = subprocess.run(["node", "--test-reporter=tap", suite], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "# pass 8\n" in ran.stdout
