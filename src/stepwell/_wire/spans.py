"""The W3C ids of a run's spans. A step's span has the step's own id."""

from stepwell._wire.ids import digest


def run_span_id(run_id: str, retries: int) -> str:
    """A run's span ends when it is final, so a retry needs another."""
    return digest("span", run_id, retries)[:8].hex()
