#!/bin/sh
# Write the Python stubs of protos/ under the given folder (src by default), with the tools on PATH.
set -eu
out=${1:-src}
rm -f "$out"/stepwell/v1/*_pb2*
python -m grpc_tools.protoc -Iprotos --python_out="$out" --grpc_python_out="$out" \
    --mypy_out=quiet:"$out" --mypy_grpc_out=quiet:"$out" protos/stepwell/v1/*.proto
