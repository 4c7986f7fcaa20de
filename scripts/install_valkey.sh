#!/bin/sh
# Install Valkey, on which some tests run, in .tools/valkey, unless PATH has it. Safe to repeat.
set -eu
cd "$(dirname "$0")/.."

if command -v valkey-server >/dev/null || [ -x .tools/valkey/bin/valkey-server ]; then
    exit
fi
for conda in micromamba mamba conda; do
    if command -v "$conda" >/dev/null; then
        echo "Installing Valkey from conda-forge in .tools/valkey"
        exec "$conda" create --yes --quiet --prefix "$PWD/.tools/valkey" --override-channels --channel conda-forge valkey-server=9
    fi
done
echo "error: cannot install Valkey without micromamba or conda; put valkey-server on PATH, and try again" >&2
exit 1
