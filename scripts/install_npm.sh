#!/bin/sh
# Install the npm packages that the folder $1 pins in the folder $2, both relative to the repository. Safe to repeat.
set -eu
cd "$(dirname "$0")/.."
pins=$1
target=$2
PATH="$PATH:$PWD/.tools/node/bin"

if ! command -v npm >/dev/null && command -v micromamba >/dev/null; then
    echo "Installing Node.js from conda-forge in .tools/node"
    micromamba create --yes --quiet --prefix "$PWD/.tools/node" -c conda-forge nodejs=22
fi
if ! command -v npm >/dev/null; then
    echo "error: $pins needs Node.js 20 or later; put node and npm on PATH, and try again" >&2
    exit 1
fi
if ! cmp -s "$pins/package-lock.json" "$target/installed"; then
    mkdir -p "$target"
    cp "$pins/package.json" "$pins/package-lock.json" "$target"
    (cd "$target" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
    cp "$pins/package-lock.json" "$target/installed"
fi
