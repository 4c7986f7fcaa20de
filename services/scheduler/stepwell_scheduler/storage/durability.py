"""Makes the history of a run with `durability="exit"` look as if only its stops had been stored.

All its checkpoints are kept, since a tool call's key and the guard on going back rest on them. Each root checkpoint
names its base, which is the one that its segment began from, and readers pass over those in between.
"""

from collections.abc import Mapping
from typing import Any

BASE_KEY = "stepwell_base"
"""In a checkpoint's metadata, this holds its base's id, or "" if the segment began the session."""


def base_of(segment: Mapping[str, Any], parent_id: str, parent_metadata: Mapping[str, Any]) -> str:
    """Give the base of the next checkpoint of the segment that this metadata names."""
    return str(parent_metadata.get(BASE_KEY, parent_id)) if segment.items() <= parent_metadata.items() else parent_id


def is_passed_over(metadata: Mapping[str, Any], newer_metadata: Mapping[str, Any]) -> bool:
    """Say whether the next newer checkpoint goes on with the same segment."""
    return all(key in metadata and metadata[key] == newer_metadata.get(key) for key in (BASE_KEY, "run_id"))
