"""The example of docs/guides/replies.md."""

from tests.docs.pages import snippet
from tests.replay.drafting import paused, replays
from tests.support.deployments import InProcessDeployment


def test_the_run_returns_the_draft_that_the_person_saw(tmp_path):
    (tmp_path / "letter.py").write_text(snippet("docs/guides/replies.md", "def graph("))
    (config := tmp_path / "stepwell.toml").write_text('[agents.letter]\ngraph = "letter.py:graph"\n')
    with InProcessDeployment(config) as stepwell:
        run = paused(stepwell.client.submit("letter", "kettles"))
        (question,) = run.get().interrupts
        run.resume(True)

        assert run.wait(60).output == question.value
        assert replays(run) == [False, True]
