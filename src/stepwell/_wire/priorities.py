"""The range of a priority, for the SDK, the config and the services."""

from stepwell.errors import InvalidArgument

MAX_PRIORITY = 100


def check_priority(priority: int) -> int:
    if not -MAX_PRIORITY <= priority <= MAX_PRIORITY:
        raise InvalidArgument(f"the priority is {priority}; it must be from -{MAX_PRIORITY} to {MAX_PRIORITY}")
    return priority
