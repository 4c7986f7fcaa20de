import contextlib
import inspect

import pytest


@pytest.fixture
def restored(monkeypatch):
    """Gives a hook back, and puts its present function back after the test."""

    def restored(hook):
        monkeypatch.setattr(hook.owner, hook.name, inspect.getattr_static(hook.owner, hook.name))
        return hook

    return restored


@pytest.fixture
def spy(restored):
    """Gives the list of the arguments with which any of some hooks is called."""

    def spy(*hooks):
        calls = []
        for hook in hooks:
            restored(hook).surround(lambda *args, **options: calls.append((args, options)) or contextlib.nullcontext())
        return calls

    return spy
