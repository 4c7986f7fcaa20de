"""Kills the scheduler between a refund and its answer, and shows that the run finishes with one refund.

A second run waits for a person through that crash, and then goes on without paying for its model calls again.
"""

import contextlib
import os
import shlex
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepwell import EventKind, RunHandle, RunState, StepKind, StepwellError
from stepwell.testing import Deployment

CONFIG = Path(__file__).parent / "demo.toml"
# Long enough for the kill to land before the offline model answers.
MODEL_SECONDS = 1.5


def main() -> None:
    model = os.environ.get("STEPWELL_MODEL") or "a scripted offline model (STEPWELL_MODEL names a real one)"
    say(f"Starting Redis and Stepwell's four services. The support agent uses {model}.")
    with tempfile.TemporaryDirectory() as folder:
        shop = Path(folder) / "shop.db"
        env = {"SUPPORT_DB": str(shop), "SUPPORT_MODEL_DELAY": str(MODEL_SECONDS)}
        with Deployment(CONFIG, env=env) as stepwell:
            say("First, an ordinary run.")
            with command(stepwell, "run", "support", "Where is order 7?"):
                pass

            say("Another agent drafts an apology in three model calls, and asks a person about it.")
            apology = stepwell.client.submit("apology", {"complaint": "My kettle is late."})
            print(draft := draft_of(apology), flush=True)

            say("Now a refund. The scheduler will die once the money has gone out, before the agent can say so.")
            with command(stepwell, "run", "support", "Refund order 7", "--session", "refund") as customer:
                run = submitted_by(customer, stepwell)
                wait_for_refund(run)
                say(f"kill -9 {stepwell.kill('scheduler')}. A new scheduler takes over when the lease runs out.")

            say("The trace has the steps of both attempts.")
            with command(stepwell, "trace", run.id):
                pass
            result, refunds = run.get(), count_refunds(shop)

            say("The person approves the apology. Its node starts again, and its model calls are replayed.")
            apology.resume(True)
            is_the_same = apology.wait().output.get("sent") == draft
            with command(stepwell, "trace", apology.id):
                pass
            calls = [step for step in apology.trace().steps if step.kind is StepKind.MODEL and not step.error]

    replayed = sum(step.replayed for step in calls)
    say(f"The apology paid for {len(calls) - replayed} model calls, and {replayed} were replayed.")
    if not is_the_same:
        sys.exit("error: expected the apology that the person had approved")
    print("What it sent is what the person saw.")
    say(f"The refund's run {result.state} on attempt {result.attempt}. Refunds in the shop's database: {refunds}.")
    if (result.state, result.attempt, refunds) != (RunState.SUCCEEDED, 2, 1):
        sys.exit("error: expected one refund, and success on attempt 2")
    print("To try it yourself, see examples/support/README.md.")


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def command(stepwell: Deployment, *words: str) -> subprocess.Popen[bytes]:
    print(f"$ stepwell {shlex.join(words)}", flush=True)
    env = os.environ | {"STEPWELL_ADDRESS": stepwell.address}
    return subprocess.Popen([sys.executable, "-m", "stepwell", *words], env=env)


def draft_of(run: RunHandle) -> str:
    if not (questions := run.wait().interrupts):
        sys.exit(f"error: the apology was not drafted: {run.get().error}")
    return questions[0].value


def submitted_by(customer: subprocess.Popen[bytes], stepwell: Deployment) -> RunHandle:
    while customer.poll() is None:
        if run := next(stepwell.client.runs(session="refund"), None):
            return stepwell.client.run(run.id)
        time.sleep(0.05)
    sys.exit("error: `stepwell run` ended before its run was seen")


def wait_for_refund(run: RunHandle) -> None:
    if not any(event.kind is EventKind.STEP and event.data["name"] == "refund_order" for event in run.events()):
        sys.exit("error: the model made no refund; use one that calls tools, or unset STEPWELL_MODEL")


def count_refunds(shop: Path) -> int:
    with contextlib.closing(sqlite3.connect(shop)) as database:
        return database.execute("SELECT count(*) FROM refunds").fetchone()[0]


if __name__ == "__main__":
    try:
        main()
    except StepwellError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
