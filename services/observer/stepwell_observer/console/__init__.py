"""The web console. It is a client of the public API like any other, and calls it with its visitor's credential."""

from stepwell_observer.console.app import make_app

__all__ = ["make_app"]
