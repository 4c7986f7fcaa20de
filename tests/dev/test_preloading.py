import contextlib
import sys

from stepwell._dev.preloading import Preloader
from stepwell._dev.project import Project
from tests.client.talking import CONFIG


def test_no_service_is_forked_on_macos(monkeypatch):
    project = Project.read(CONFIG)
    monkeypatch.setattr(sys, "platform", "darwin")

    with contextlib.closing(Preloader(project)) as preloader:
        preloader.refresh(project)

        assert [preloader.server_for(service) for service in ("scheduler", "state")] == [None, None]
