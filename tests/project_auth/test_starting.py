import json
import os
import shutil
import subprocess

import httpx
import pytest

from stepwell import Client
from stepwell._config import load_settings
from stepwell._serving.listening import listen
from stepwell.errors import ConfigError, Unauthenticated
from stepwell.testing import Deployment
from tests.docs.pages import snippet
from tests.project_auth.conftest import CONFIG


@pytest.mark.slow
def test_the_guides_project_is_closed_under_dev_with_no_setting(tmp_path):
    config = json.loads(snippet("docs/guides/sign-in.md", '"graphs"')) | json.loads(
        snippet("docs/guides/sign-in.md", '"cache"')
    )
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    (tmp_path / "auth.py").write_text(snippet("docs/guides/sign-in.md", "USERS = "))
    shutil.copy(CONFIG.with_name("notes.py"), tmp_path / "agent.py")

    with (
        Deployment(tmp_path / "langgraph.json", data_dir=tmp_path / ".stepwell") as stepwell,
        Client(stepwell.address, "anns-token") as ann,
        Client(stepwell.address, "") as nobody,
    ):
        run = ann.submit("agent", {}).wait()
        command = snippet("docs/guides/sign-in.md", "dev.secret")
        listed = subprocess.check_output(
            command, shell=True, cwd=tmp_path, text=True, env=os.environ | {"COLUMNS": "200"}
        )

        assert run.output["seen"]["user"] == stepwell.client.run(run.id).get().user == "ann"
        assert run.id[:8] in listed
        assert "dev.secret" in stepwell.log()
        assert httpx.get(stepwell.console).status_code == 401
        with pytest.raises(Unauthenticated, match="sign in first"):
            next(nobody.runs())


def test_a_service_with_no_secret_does_not_start(monkeypatch):
    monkeypatch.setenv("STEPWELL_ALLOW_UNAUTHENTICATED", "true")

    with pytest.raises(ConfigError, match="set STEPWELL_AUTH__SECRET"):
        listen("127.0.0.1", 0, "--port", load_settings(CONFIG))
