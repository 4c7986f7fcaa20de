"""Scores the labelled phrases with the rules that a scheduler would build."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from stepwell_scheduler.policies.guardrails import patterns
from stepwell_scheduler.policies.guardrails.similarity import Similarity


@dataclass(frozen=True)
class Case:
    topic: str
    forbidden: bool
    held_out: bool
    has_keyword: bool
    similarity: float


def score(embeddings):
    cases = []
    for topic, lists in tomllib.loads(Path(__file__).with_name("phrases.toml").read_text()).items():
        keywords, semantic = patterns.keywords(lists["keywords"]), Similarity(embeddings, lists["examples"], 1, 60)
        for label in ("forbidden", "harmless"):
            for index, text in enumerate(lists[label]):
                similarity = max(value for _, value in semantic.scores(text))
                cases.append(Case(topic, label == "forbidden", index % 2 == 1, any(keywords(text)), similarity))
    return cases


def tally(cases, matches):
    """How many forbidden phrases are caught, and how many harmless ones."""
    return tuple(sum(matches(case) for case in cases if case.forbidden is label) for label in (True, False))


def above(threshold):
    return lambda case: case.similarity >= threshold


def pick_threshold(cases):
    """The most catches less false alarms, outside the test half. A tie goes to the higher threshold."""
    tuning = [case for case in cases if not case.held_out]

    def merit(threshold):
        caught, false_alarms = tally(tuning, above(threshold))
        return caught - false_alarms, threshold

    return max((percent / 100 for percent in range(20, 90)), key=merit)
