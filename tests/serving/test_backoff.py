"""The back-off that every retry shares."""

import itertools

import pytest

from stepwell._concurrency.backoff import backoff, backoffs


@pytest.mark.parametrize(("failures", "ceiling"), [(1, 0.5), (2, 1), (3, 2), (4, 3), (10**6, 3)])
def test_a_wait_doubles_up_to_the_longest_and_is_cut_by_up_to_half(failures, ceiling):
    waits = {backoff(failures, first=0.5, longest=3) for _ in range(200)}

    assert ceiling / 2 <= min(waits) < 0.75 * ceiling < max(waits) <= ceiling


def test_a_series_starts_at_the_first_wait(monkeypatch):
    monkeypatch.setattr("random.uniform", max)

    assert list(itertools.islice(backoffs(first=1, longest=5), 5)) == [1, 2, 4, 5, 5]
