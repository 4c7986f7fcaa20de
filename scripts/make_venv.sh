#!/bin/sh
# Make .venv, with uv in it, from $PYTHON or else the first Python 3.11 or later on PATH.
set -eu
for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if base=$("$python" -c 'import sys; assert sys.version_info >= (3, 11); print(sys._base_executable)' 2>/dev/null); then
        "$base" -m venv .venv
        exec .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
    fi
done
echo "error: found no Python 3.11 or later; install one, or name it: make PYTHON=/path/to/python" >&2
exit 1
