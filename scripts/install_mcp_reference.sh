#!/bin/sh
# Install MCP's reference server, at the versions that the tests pin, in .tools/everything. Safe to repeat.
set -eu
cd "$(dirname "$0")/.."
pins=tests/hosted/everything
target=.tools/everything

if cmp -s "$pins/package-lock.json" "$target/installed"; then
    exit
fi
if ! command -v npm >/dev/null && command -v micromamba >/dev/null; then
    echo "Installing Node.js from conda-forge in .tools/node"
    [ -x .tools/node/bin/npm ] || micromamba create --yes --quiet --prefix "$PWD/.tools/node" -c conda-forge nodejs=22
    PATH="$PWD/.tools/node/bin:$PATH"
fi
if ! command -v npm >/dev/null; then
    echo "error: MCP's reference server needs Node.js 20 or later; put node and npm on PATH, and try again" >&2
    exit 1
fi
mkdir -p "$target"
cp "$pins/package.json" "$pins/package-lock.json" "$target"
(cd "$target" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
cp "$pins/package-lock.json" "$target/installed"
