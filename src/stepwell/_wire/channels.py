"""The gRPC options of every channel and every server."""

import json

Options = list[tuple[str, int | str]]

# A session's output can be many times the largest input.
MAX_MESSAGE_BYTES = 256 * 2**20
KEEPALIVE_SECONDS = 10.0


def channel_options(keepalive: float = KEEPALIVE_SECONDS) -> Options:
    """Return the options of a client's channel.

    Retries are left to callers, who know which calls are safe to repeat, and for how long.
    """
    return [
        *_both_sides(keepalive),
        ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.dns_min_time_between_resolutions_ms", 2000),
        # A shared subchannel would make a new channel inherit the backoff of an old one.
        ("grpc.use_local_subchannel_pool", 1),
    ]


def server_options(keepalive: float = KEEPALIVE_SECONDS) -> Options:
    return [
        *_both_sides(keepalive),
        # Without these, the server answers a quiet stream's pings by hanging up.
        ("grpc.http2.min_ping_interval_without_data_ms", int(keepalive * 500)),
        ("grpc.http2.max_ping_strikes", 0),
        # Clients resolve the name again when a connection ages, which is how they find new replicas.
        ("grpc.max_connection_age_ms", 60_000),
        # With port reuse on, a second process would bind a busy port and silently take half its calls.
        ("grpc.so_reuseport", 0),
        # A token, or the claims that a scheduler relays, can pass the default of 8 KiB.
        ("grpc.max_metadata_size", 64 * 2**10),
        ("grpc.server.max_pending_requests", 100_000),
        ("grpc.server.max_pending_requests_hard_limit", 100_000),
    ]


def _both_sides(keepalive: float) -> Options:
    return [
        ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.keepalive_time_ms", int(keepalive * 1000)),
        ("grpc.keepalive_timeout_ms", 10_000),
        ("grpc.http2.ping_timeout_ms", 10_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
