"""Limits how many steps are under way at once, and shares those slots fairly."""
