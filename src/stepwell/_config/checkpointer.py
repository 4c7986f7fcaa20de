"""What `langgraph.json` says of checkpoints."""

from stepwell._config.section import Section


class CheckpointerSettings(Section):
    """Holds `[checkpointer]`."""
