"""The test's side of agents/family.py."""

import json

from tests.client.talking import saying


def outputs(run):
    return [result["output"] for result in run.output]


def states(handle):
    return [(child.state, child.reason) for child in handle.children()]


def asking(job):
    return saying(json.dumps(job))
