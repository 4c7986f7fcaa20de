"""The mark of a session whose import has begun and not ended."""

from collections.abc import Mapping

from stepwell.v1.session_pb2 import Attribute

IMPORTING = "stepwell_importing"
"""The pinned attribute that a session has from an import's first write to its last."""


def is_partial(attributes: Mapping[str, Attribute]) -> bool:
    """Only a pinned mark counts, since an end user or a graph can set any other attribute."""
    return IMPORTING in attributes and attributes[IMPORTING].pinned
