import pytest

from stepwell._cli import app, execute


@pytest.mark.parametrize("group", [[], *([group.name] for group in app.registered_groups)], ids=str)
def test_no_commands_summary_is_cut_short_on_a_narrow_terminal(group, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    assert execute([*group, "--help"]) == 0
    _, summaries = capsys.readouterr().out.split("Commands:")
    assert "..." not in summaries
