"""Lets no call start once its run has stopped."""
