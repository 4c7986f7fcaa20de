#!/bin/sh
# Write tests/redis/fixtures/format-N.json.gz from a real deployment. Leave a format's file alone once it is released.
set -eu
cd "$(dirname "$0")/.."
exec .venv/bin/python -m tests.redis.fixture
