#!/bin/sh
# Install what tests/deploy runs in .tools/kubernetes: a control plane, kubectl and docker-compose. Safe to repeat.
set -eu
cd "$(dirname "$0")/.."

# KEDA's query is tested with promtool.
scripts/install_prometheus.sh

target=$PWD/.tools/kubernetes
packages="kubernetes-server=1.34 kubernetes-client=1.34 etcd=3 docker-compose=5"

if [ "$(cat "$target/installed" 2>/dev/null)" = "$packages" ]; then
    exit
fi
for conda in micromamba mamba conda; do
    if command -v "$conda" >/dev/null; then
        echo "Installing $packages from conda-forge in .tools/kubernetes"
        rm -rf "$target"
        # These Go programs need only the system's libc. Their dependencies would bring a whole kubelet.
        # shellcheck disable=SC2086
        "$conda" create --yes --quiet --no-deps --prefix "$target" --override-channels --channel conda-forge $packages
        echo "$packages" >"$target/installed"
        exit
    fi
done
echo "error: the deployment tests install their programs from conda-forge; put micromamba, mamba or conda on PATH" >&2
exit 1
