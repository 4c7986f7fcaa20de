"""The SDK. Each operation is written once, as a coroutine over a `Connection`; `blocking` makes the sync twins."""
