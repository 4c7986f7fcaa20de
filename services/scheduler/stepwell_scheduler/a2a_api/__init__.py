"""Translates A2A 1.0 into calls on `app`, for JSON-RPC, gRPC and push notifications alike.

Every module here imports the optional SDK, so import one only after `require_sdk`.
"""

import functools

from stepwell._config.extras import require_extra


@functools.cache
def require_sdk() -> None:
    """Raises ConfigError, which says what to install."""
    require_extra("a2a", "A2A")
