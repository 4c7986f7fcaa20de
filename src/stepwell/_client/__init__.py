"""The SDK. Each operation is written once, as a coroutine over a `Connection`; `blocking` derives the sync client."""
