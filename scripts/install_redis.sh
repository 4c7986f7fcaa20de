#!/bin/sh
# Install Redis 7 or later, unless PATH has it. Run from the root of the checkout, once .venv exists.
set -eu

has() { command -v "$1" >/dev/null; }
show() { echo "+ $*" && "$@"; }
as_root() { if [ "$(id -u)" = 0 ]; then show "$@"; else show sudo "$@"; fi; }
major() { sed -n "s/.*$1\([0-9][0-9]*\)\..*/\1/p" | grep . || echo 0; }

if has redis-server && [ "$(redis-server --version | major ' v=')" -ge 7 ]; then
    exit
fi
echo "Stepwell needs Redis 7 or later, and PATH has none. Installing it."

if has brew; then
    show brew install redis
    exit
fi
if has apt-get && { [ "$(id -u)" = 0 ] || has sudo; }; then
    # One broken source fails the update, and the others are still good.
    as_root apt-get update -qq || true
    if [ "$(LC_ALL=C apt-cache policy redis-server | major 'Candidate: [0-9]*:')" -ge 7 ]; then
        echo "apt may also start Redis as a system service. Stepwell starts its own, so you can disable that one."
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends redis-server
        exit
    fi
    echo "apt has no Redis 7."
fi
for conda in micromamba mamba conda; do
    if has "$conda"; then
        show "$conda" create --yes --quiet --prefix "$PWD/.tools/redis" --override-channels --channel conda-forge 'redis-server>=7'
        show ln -sf "$PWD/.tools/redis/bin/redis-server" .venv/bin/
        exit
    fi
done
echo "error: cannot install Redis with Homebrew, apt or conda; put redis-server 7 or later on PATH, and try again" >&2
exit 1
