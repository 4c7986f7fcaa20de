#!/bin/sh
# Install Chromium for the console's tests, unless PATH has it or Chrome. Run from the root of the checkout.
set -eu

has() { command -v "$1" >/dev/null; }
show() { echo "+ $*" && "$@"; }
as_root() { if [ "$(id -u)" = 0 ]; then show "$@"; else show sudo "$@"; fi; }

if has chromium || has chromium-browser || has google-chrome; then
    exit
fi
echo "The console's tests need Chromium, and PATH has none. Installing it."

if has brew && [ "$(uname)" = Darwin ]; then
    chrome="/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    [ -x "$chrome" ] || show brew install --cask google-chrome
    # Started through a link, Chrome would not find its bundle.
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$chrome" >.venv/bin/google-chrome
    chmod +x .venv/bin/google-chrome
    exit
fi
if has apt-get && { [ "$(id -u)" = 0 ] || has sudo; }; then
    # One broken source fails the update, and the others are still good.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
    exit
fi
echo "error: cannot install Chromium with Homebrew or apt; put chromium or google-chrome on PATH, and try again" >&2
exit 1
