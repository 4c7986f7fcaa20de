"""The tutorial, followed from top to bottom: each file is saved, each command run, and each output compared."""

import re

import pytest

from tests.docs.pages import BLOCKS, TUTORIAL
from tests.support.waiting import until

_PLACEHOLDERS = {"…": ".*", "RUN": "[0-9a-f-]{36}", "CALL": "[0-9a-f]{32}"}


def missing(shown, printed):
    """The lines that the page shows and the terminal did not. Standard output and error can interleave either way."""

    def pattern(line):
        return "".join(_PLACEHOLDERS.get(part) or re.escape(part) for part in re.split("(…|RUN|CALL)", line))

    return [line for line in shown.splitlines() if line and not re.search(f"(?m)^{pattern(line)}$", printed)]


def test_an_output_must_have_each_whole_line_that_is_shown():
    printed = f"run {'a' * 36}: 3 steps\nOrder 7 is refunded.\n"

    assert missing("run RUN: … steps\n\nOrder 7 is refunded.\n", printed) == []
    assert missing("Order 7\nOrder 8 is refunded.\n", printed) == ["Order 7", "Order 8 is refunded."]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_tutorial_prints_what_it_shows(terminal):
    def latest_run():
        return next(terminal.deployment.client.runs()).id

    def its_call():
        (call,) = terminal.deployment.client.run(latest_run()).calls()
        return call.id

    def scheduler():
        return terminal.deployment.processes("scheduler")[0]["pid"]

    def follow(script):
        will_crash = (terminal.folder / "crash").exists() and scheduler()
        endings = terminal.run(script, statuses=(0, 3), RUN=latest_run, CALL=its_call)
        if will_crash:
            # The page tells its reader to wait for this.
            until(lambda: scheduler() != will_crash, 90)
        printed = "\n".join([terminal.printed, *(ending.err for ending in endings)])
        # A hint repeats this variable when it is set, as it is for the test's own port.
        return re.sub(r"STEPWELL_ADDRESS=\S+ ", "", printed)

    printed = ""
    for block in (block for block in BLOCKS if block.page == TUTORIAL):
        if block.file:
            (terminal.folder / block.file).write_text(block.local())
        elif block.language == "sh":
            printed = follow(block.local())
        else:
            assert block.language == "text", f"{block.place} is neither a file, a command nor an output"
            assert missing(block, printed) == [], f"{block.place} does not match:\n{printed}"

    assert (terminal.folder / "refunds.txt").read_text() == "order 7\norder 8\n"
