"""How many examples a property gets. docs/internals/tests.md says how to ask for a longer campaign."""

import os

from hypothesis import HealthCheck, seed, settings


def examples(count):
    """Give a test this many examples, times FUZZ_SCALE. They are the same each time, and FUZZ_SEED chooses others."""
    limits = settings(
        max_examples=count * int(os.environ.get("FUZZ_SCALE") or 1),
        # The first is a matter of the machine's load.
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
    )
    chosen = os.environ.get("FUZZ_SEED")
    return lambda test: seed(int(chosen))(limits(test)) if chosen else limits(test)
