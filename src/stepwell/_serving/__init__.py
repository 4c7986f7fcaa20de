"""Runs a service as a process: its gRPC and HTTP servers, batched calls, logs and telemetry."""
