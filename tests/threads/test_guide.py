"""The example of docs/guides/sessions.md."""

from tests.docs.pages import snippet


def test_the_example_runs(stepwell, backend, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", backend.key)

    snippet("docs/guides/sessions.md", "session.create(").execute({'"support"': '"chat"', '"model"': '"answer"'})

    measured, found = capsys.readouterr().out.splitlines()
    assert measured.endswith(" bytes; 1 checkpoint dropped")
    assert found == f"ticket-7 {backend.grpc.session('ticket-7').get().expire_time} It is due on Friday."
