#!/bin/sh
# Check the contracts' style, their compatibility with the latest release, and that the committed stubs match them.
set -eu
buf lint
buf format --diff --exit-code

release=$(git tag --list 'v*' --merged HEAD --sort=-version:refname | head -n 1)
if [ -n "$release" ]; then
    buf breaking --against "$(git rev-parse --git-common-dir)#format=git,tag=$release"
fi

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
scripts/make_stubs.sh "$fresh"
if ! diff -rq -x __init__.py -x __pycache__ "$fresh/stepwell/v1" src/stepwell/v1; then
    echo "error: the stubs do not match protos/; run \`make stubs\`" >&2
    exit 1
fi
