"""Measures the semantic guardrail beside the keyword rule."""
