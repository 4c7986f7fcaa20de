"""How `compat.Hook` wraps a library's function."""

from stepwell_scheduler.engine import compat


def test_a_hook_that_is_wrapped_again_starts_from_the_librarys_own_function():
    class Library:
        add = staticmethod(lambda number: number + 1)

    for factor in (10, 100):
        compat.Hook(Library, "add").wrap(lambda original, factor=factor: lambda number: original(number) * factor)

    assert Library().add(1) == 200
