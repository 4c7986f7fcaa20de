#!/bin/sh
# Install what the tests of examples/clients need: Node packages and grpcurl in .tools/, and Go from apt. Safe to repeat.
set -eu
cd "$(dirname "$0")/.."
PATH="$PATH:$PWD/.tools/node/bin:$PWD/.tools/grpcurl/bin"
pins=examples/clients/typescript
target=.tools/clients

has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
refuse() { echo "error: the clients' tests need $1" >&2 && exit 1; }
from_conda() {
    has micromamba || refuse "$2 on PATH, or micromamba to install it"
    micromamba create --yes --quiet --prefix "$PWD/.tools/$1" -c conda-forge "$2"
}

has grpcurl || from_conda grpcurl grpcurl
has npm || from_conda node nodejs=22
if ! cmp -s "$pins/package-lock.json" "$target/installed"; then
    mkdir -p "$target"
    cp "$pins/package.json" "$pins/package-lock.json" "$target"
    (cd "$target" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
    cp "$pins/package-lock.json" "$target/installed"
fi

# Left to itself, apt gives gRPC golang/protobuf 1.3, which panics on what protoc-gen-go generates.
set -- golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev protoc-gen-go protoc-gen-go-grpc jq
if [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ]; then
    has apt-get || refuse "Debian's Go packages; elsewhere, run pytest with --ignore tests/clients"
    # One broken source fails the update, and the others are still good.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
fi
