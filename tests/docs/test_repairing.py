"""The guide to repairing starts from an example that another test runs."""

from tests.docs.pages import snippet


def test_the_guide_starts_as_the_team_example_does():
    start = snippet("docs/guides/repairing.md", "stepwell dev")
    assert snippet("examples/team/README.md", "stepwell dev").startswith(start)
