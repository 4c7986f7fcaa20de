"""Which scheduler takes which run, and when."""
