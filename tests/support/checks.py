"""Keeps an assertion about every item, or about no item, from passing because there are no items."""


def nonempty(collection):
    """The collection itself, as in `assert all(... for key in nonempty(keys))`."""
    assert len(collection), f"there is nothing to check in {collection!r}"
    return collection
