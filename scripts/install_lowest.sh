#!/bin/sh
# Make .venv-lowest: each dependency at its lower bound in pyproject.toml, and all else as near constraints.txt as fits.
set -eu
lowest=.venv-lowest
uv venv --quiet --allow-existing --python .venv/bin/python "$lowest"
compile() { uv pip compile pyproject.toml --quiet --python "$lowest" "$@"; }

# The test tools have no lower bounds, so they come in a second step. It fails if one of them would raise a bound.
rm -f "$lowest/bounds.txt"
compile --resolution lowest-direct --no-deps --extra a2a --extra mcp --extra minilm --extra otlp --output-file "$lowest/bounds.txt"
# uv prefers the versions that its output file already has.
cp constraints.txt "$lowest/requirements.txt"
compile --extra dev --constraints "$lowest/bounds.txt" --output-file "$lowest/requirements.txt"
uv pip install --quiet --exact --compile-bytecode --python "$lowest" --requirements "$lowest/requirements.txt" --editable .
