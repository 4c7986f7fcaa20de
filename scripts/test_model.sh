#!/bin/sh
# Run tests/model against a small real model. Its server gets an environment of its own, since PyTorch is large.
set -eu
server=.venv-model

if [ ! -f "$server/installed" ]; then
    echo "Installing PyTorch and transformers in $server. The first run also downloads a model of 270 MB."
    .venv/bin/python -m venv "$server"
    "$server/bin/python" -m pip install --quiet --disable-pip-version-check 'torch==2.13.0' 'transformers[serving]>=5,<6' requests
    touch "$server/installed"
fi
PATH=$PATH:$PWD/$server/bin exec .venv/bin/pytest tests/model --capture=no "$@"
