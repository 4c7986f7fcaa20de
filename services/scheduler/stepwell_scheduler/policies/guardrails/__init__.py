"""Rules that block, redact or flag text on its way into and out of a graph."""
