#!/bin/sh
# Install Prometheus and promtool for the tests, unless PATH has both. Run from the root of the checkout, once .venv exists.
set -eu
PATH="$PWD/.venv/bin:$PATH"
target="$PWD/.tools/prometheus"

has() { command -v "$1" >/dev/null; }
show() { echo "+ $*" && "$@"; }
as_root() { if [ "$(id -u)" = 0 ]; then show "$@"; else show sudo "$@"; fi; }

# Unpacked, not installed, so that no system service starts. Newer releases ship promtool as a package of its own.
unpack() (
    mkdir -p "$target" && cd "$target" && rm -f ./*.deb || exit
    # shellcheck disable=SC2046
    show apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus $(apt-cache pkgnames promtool) || exit
    for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit; done
)

if has prometheus && has promtool; then
    exit
fi
echo "The monitoring tests need Prometheus and promtool, and PATH lacks them. Installing them."

if has brew; then
    show brew install prometheus
    exit
fi
# One broken source fails the update, and the others are still good.
if has apt-get && { unpack || { as_root apt-get update -qq || true; unpack; }; }; then
    show ln -sf "$target/usr/bin/prometheus" "$target/usr/bin/promtool" .venv/bin/
    exit
fi
echo "error: cannot install Prometheus with Homebrew or apt; put prometheus and promtool on PATH, and try again" >&2
exit 1
