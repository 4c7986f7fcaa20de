#!/bin/sh
# Install Stepwell outside the checkout, with no extras, and complete a run under `stepwell dev`.
# Arguments, by default all of them:
#   wheel, git                              alone: the wheel of the source distribution, or the commit at HEAD
#   langgraph_cli, adapters, langchain_mcp  beside langgraph-cli[inmem], langchain-mcp-adapters or langchain[mcp]
set -eu
checkout=$PWD
scratch=$(mktemp -d)
dev=
trap 'if [ -n "$dev" ]; then kill "$dev" && wait "$dev"; fi; rm -rf "$scratch"' EXIT
# Without bytecode, each of the services would compile LangChain anew.
unset STEPWELL_MODEL PYTHONPATH PYTHONDONTWRITEBYTECODE

# Shows the files that follow the message.
fail() {
    message=$1 && shift
    [ $# = 0 ] || cat "$@" >&2
    echo "error: $name: $message" >&2
    exit 1
}

add() { uv pip install --quiet --python ../venv "$@"; }

# As in a project that has the package $1. Whether Stepwell comes after it or with it, no version that it brings may move.
install_beside() {
    add --constraints ../langchain.txt "$1"
    uv pip freeze --quiet --python ../venv >../before.txt
    add "$wheel"
    uv pip freeze --quiet --python ../venv >../after.txt
    printf '%s\n' "$wheel" "$1" |
        uv pip compile - --quiet --python ../venv --constraints ../langchain.txt --no-annotate >../together.txt
    for order in after together; do
        if grep -vxFf "../$order.txt" ../before.txt >../moved.txt; then
            fail "Stepwell moves the versions above ($order)" ../moved.txt
        fi
    done
    grep -E '^(grpcio|jsonschema-rs|langgraph-api|mcp|opentelemetry-api|protobuf|structlog)==' ../after.txt | xargs
}

start_dev() {
    stepwell dev --port 0 --http-port 0 >../dev.log 2>&1 &
    dev=$!
    waited=0
    until [ -f .stepwell/dev.json ]; do
        if ! kill -0 "$dev" 2>/dev/null || [ $((waited += 1)) -gt 120 ]; then
            fail "\`stepwell dev\` did not become ready" ../dev.log
        fi
        sleep 1
    done
}

# The agent $1, asked $2, must reply with the text $3.
expect_reply() {
    start_dev
    # The very line that the banner tells a newcomer to type, with our question.
    suggestion=$(grep "stepwell run $1 " ../dev.log | sed "s/\"Hello\"/\"$2\"/")
    if ! sh -c "$suggestion --json" >../run.json || ! grep -q SUCCEEDED ../run.json || ! grep -qF "$3" ../run.json; then
        fail "the run did not reply \"$3\"" ../run.json ../dev.log
    fi
    kill "$dev"
    wait "$dev"
    dev=
}

run_starter() {
    stepwell init >/dev/null
    expect_reply support "Where is order 7?" "arrives on Friday"
}

# The command must fail, and name the extra $1 and the cause $2.
expect_refusal() {
    extra=$1 cause=$2 && shift 2
    if "$@" >../refusal.log 2>&1 || ! grep -q "stepwell\[$extra\].*$cause" ../refusal.log; then
        fail "\`$*\` did not ask for the extra $extra" ../refusal.log
    fi
}

# A run loads only some of the Lua, and Alembic finds its files by their paths, so no import would miss them.
expect_data_files() {
    installed=$(echo ../venv/lib/python*/site-packages)
    git -C "$checkout" ls-files src services | grep -E '\.lua$|/(alembic|revisions)/' >../data.txt
    sed -E 's,^(src|services/[^/]+)/,,' ../data.txt | while read -r file; do
        [ -f "$installed/$file" ] || fail "the wheel lacks $file"
    done
}

# Each service that keeps data must have applied its revisions to the SQLite file of `stepwell dev`.
expect_tables() {
    for service in state toolgateway observer; do
        python -c 'import sqlite3, sys; assert sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone()' \
            .stepwell/dev.sqlite "SELECT * FROM stepwell_${service}_version" || fail "$service made no tables"
    done
}

check_wheel() {
    add --constraints ../constraints.txt "$wheel"
    expect_data_files
    run_starter
    expect_tables
    expect_refusal mcp "not installed" stepwell check --config "$library"
    expect_refusal otlp "not installed" \
        env OTEL_EXPORTER_OTLP_ENDPOINT="unix:$scratch/collector" stepwell dev --port 0 --http-port 0
    # This also shows that the run above did without psycopg.
    expect_refusal postgres "psycopg is not installed" \
        stepwell dev --port 0 --http-port 0 --data-dir ../refused --database-url "postgresql:///stepwell?host=$scratch"
}

check_git() {
    url=$(python -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$checkout")
    add --constraints ../constraints.txt "stepwell @ git+$url@$(git -C "$checkout" rev-parse HEAD)"
    run_starter
}

check_langgraph_cli() {
    install_beside 'langgraph-cli[inmem]'
    run_starter
}

check_adapters() {
    install_beside langchain-mcp-adapters
    cp "$checkout"/tests/install/adapters/*.* .
    expect_reply support "Where is order 7?" "arrives on Friday"
    expect_refusal mcp "1\.[0-9.]* is installed" stepwell check --config "$library"
}

check_langchain_mcp() {
    install_beside 'langchain[mcp]'
    cp "$scratch"/library/* .
    expect_reply librarian Austen "is on shelf 1"
}

uv build --quiet --out-dir "$scratch/dist"
wheel=$(echo "$scratch"/dist/*.whl)
mkdir "$scratch/library" && cp examples/library/*.* "$scratch/library"
library=$scratch/library/stepwell.toml
path=$PATH

for name in ${*:-wheel git langgraph_cli adapters langchain_mcp}; do
    command -v "check_$name" >/dev/null || fail "no such check; the top of $0 lists them"
    mkdir -p "$scratch/$name/project"
    cd "$scratch/$name/project"
    cp "$checkout/constraints.txt" ..
    # The rest is left to the resolver, as it is for a user. A new minor release of these would be above Stepwell's caps.
    grep -E '^(langchain(-core)?|langgraph(-checkpoint|-prebuilt|-sdk)?)==' ../constraints.txt >../langchain.txt
    uv venv --quiet --python "$checkout/.venv/bin/python" ../venv
    PATH=$scratch/$name/venv/bin:$path
    "check_$name"
    echo "$name: installed, and completed a run."
done
