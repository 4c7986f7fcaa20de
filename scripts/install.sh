#!/bin/sh
# Install the programs that tests and benchmarks need, each unless it is there already. Run it once .venv exists.
# Arguments: any of redis, postgresql, pgvector, valkey, prometheus, chromium, nginx, cc, mcp, langgraph_sdk, chat,
# clients, kubernetes, and for install_peers.sh, python.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"

has() { command -v "$1" >/dev/null; }
show() { echo "+ $*" && "$@"; }
refuse() { echo "error: $*" >&2 && exit 1; }
major() { sed -n "s/.*$1\([0-9][0-9]*\)\..*/\1/p" | grep . || echo 0; }
as_root() { if [ "$(id -u)" = 0 ]; then show "$@"; else show sudo "$@"; fi; }
has_apt() { has apt-get && { [ "$(id -u)" = 0 ] || has sudo; }; }

apt_update() {
    # One broken source fails the update, and the others are still good.
    [ -n "${updated:-}" ] || as_root apt-get update -qq || true
    updated=yes
}

from_apt() {
    apt_update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Into .tools/$1, or into $1 if that is a full path.
from_conda() {
    case $1 in /*) prefix=$1 ;; *) prefix=$PWD/.tools/$1 ;; esac
    shift
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            show "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
            return
        fi
    done
    refuse "cannot install $* without micromamba, mamba or conda; put one on PATH, and try again"
}

on_path() { for program; do ln -sf "$PWD/.tools/$program" .venv/bin/; done; }

# The packages that the folder $2 pins, into .tools/$1.
from_npm() {
    if ! has npm; then
        from_conda node nodejs=22
        on_path node/bin/node node/bin/npm node/bin/npx
    fi
    cmp -s "$2/package-lock.json" ".tools/$1/installed" && return
    mkdir -p ".tools/$1"
    cp "$2/package.json" "$2/package-lock.json" ".tools/$1"
    (cd ".tools/$1" && show npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
    cp "$2/package-lock.json" ".tools/$1/installed"
}

install_redis() {
    has redis-server && [ "$(redis-server --version | major ' v=')" -ge 7 ] && return
    echo "Stepwell needs Redis 7 or later, and PATH has none. Installing it."
    if has brew; then
        show brew install redis
    elif has_apt && apt_update && [ "$(LC_ALL=C apt-cache policy redis-server | major 'Candidate: [0-9]*:')" -ge 7 ]; then
        echo "apt may also start Redis as a system service. Stepwell starts its own, so you can disable that one."
        from_apt redis-server
    else
        from_conda redis 'redis-server>=7'
        on_path redis/bin/redis-server
    fi
}

install_valkey() {
    has valkey-server || [ -x .tools/valkey/bin/valkey-server ] || from_conda valkey valkey-server=9
}

install_prometheus() {
    has prometheus && has promtool && return
    if has brew; then
        show brew install prometheus
        return
    fi
    has_apt || refuse "cannot install Prometheus with Homebrew or apt; put prometheus and promtool on PATH"
    apt_update
    mkdir -p .tools/prometheus
    # Unpacked, not installed, so that no system service starts. Newer releases ship promtool as a package of its own.
    (
        cd .tools/prometheus
        # shellcheck disable=SC2046
        show apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus $(apt-cache pkgnames promtool)
        for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
    )
    on_path prometheus/usr/bin/prometheus prometheus/usr/bin/promtool
}

install_chromium() {
    if has chromium || has chromium-browser || has google-chrome; then return; fi
    has_apt || refuse "the console's tests need chromium or google-chrome on PATH"
    from_apt chromium fonts-dejavu-core
}

install_nginx() { has nginx || [ -x .tools/nginx/bin/nginx ] || from_conda nginx nginx; }

install_cc() { has cc || from_apt gcc libc6-dev; }

install_mcp() { from_npm everything tests/hosted/everything; }

install_langgraph_sdk() { from_npm langgraph-sdk tests/http/js; }

# Also builds the page, into examples/chat/dist.
install_chat() {
    from_npm chat examples/chat
    modules=$PWD/.tools/chat/node_modules
    (cd examples/chat && NODE_PATH=$modules PATH="$modules/.bin:$PATH" npm run --silent build)
}

install_clients() {
    has grpcurl || { from_conda grpcurl grpcurl && on_path grpcurl/bin/grpcurl; }
    from_npm clients examples/clients/typescript
    # Left to itself, apt gives gRPC golang/protobuf 1.3, which panics on what protoc-gen-go generates.
    set -- golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev protoc-gen-go protoc-gen-go-grpc jq
    [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" = $# ] && return
    has_apt || refuse "the clients' tests need Debian's Go packages; elsewhere, leave tests/clients out"
    from_apt "$@"
}

install_kubernetes() {
    set -- kubernetes-server=1.34 kubernetes-client=1.34 etcd=3 docker-compose=5
    [ "$(cat .tools/kubernetes/installed 2>/dev/null)" = "$*" ] && return
    rm -rf .tools/kubernetes
    # These Go programs need only the system's libc. Their dependencies would bring a whole kubelet.
    from_conda kubernetes --no-deps "$@"
    echo "$*" >.tools/kubernetes/installed
}

# Root runs PostgreSQL as nobody, who may have no way into this folder.
postgresql_home=$PWD/.tools
[ "$(id -u)" != 0 ] || postgresql_home=/opt/stepwell-tests

install_postgresql() {
    if has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
        [ -x "$postgresql_home/postgresql/bin/initdb" ]; then
        return
    elif has brew; then
        show brew install postgresql@17
        ln -sf "$(brew --prefix postgresql@17)/bin/initdb" .venv/bin/
    elif has_apt; then
        echo "apt may also start PostgreSQL as a system service. The tests start their own, so you can disable that one."
        from_apt postgresql
    else
        from_conda "$postgresql_home/postgresql" postgresql=17
    fi
}

# A second PostgreSQL, unless the first has pgvector. The tests also need to see one that lacks it.
install_pgvector() {
    python -c 'from tests.support.postgresql import postgresql_folder as f; exit(not f(vectors=True))' && return
    from_conda "$postgresql_home/pgvector" postgresql 'pgvector>=0.8'
}

install_python() { [ -x .tools/peers/python/bin/python ] || from_conda peers/python python=3.12; }

for name; do "install_$name"; done
