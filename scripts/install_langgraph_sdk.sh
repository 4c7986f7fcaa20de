#!/bin/sh
# Install LangGraph's JavaScript SDK and React, at the versions that the tests pin, in .tools/langgraph-sdk.
# Safe to repeat.
set -eu
cd "$(dirname "$0")/.."
exec scripts/install_npm.sh tests/http/js .tools/langgraph-sdk
