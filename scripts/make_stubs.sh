#!/bin/sh
# Write the Python stubs of protos/ under the given folder (src by default), with the tools on PATH.
set -eu
out=${1:-src}/stepwell/v1
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
python -m grpc_tools.protoc -Iprotos --python_out="$fresh" --grpc_python_out="$fresh" \
    --mypy_out=quiet:"$fresh" --mypy_grpc_out=quiet:"$fresh" protos/stepwell/v1/*.proto
mkdir -p "$out"
rm -f "$out"/*_pb2*
mv "$fresh"/stepwell/v1/* "$out"
