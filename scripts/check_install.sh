#!/bin/sh
# Install Stepwell outside the checkout, with no development extras, and go through `init`, `dev` and `run`.
# Arguments: `wheel` (built from the source distribution), `git` (the commit at HEAD), or by default both.
set -eu
checkout=$PWD
scratch=$(mktemp -d)
dev=
trap 'if [ -n "$dev" ]; then kill "$dev" && wait "$dev"; fi; rm -rf "$scratch"' EXIT
unset STEPWELL_MODEL PYTHONPATH

for source in ${*:-wheel git}; do
    cd "$checkout"
    case $source in
    wheel)
        uv build --quiet --out-dir "$scratch/dist"
        requirement=$(echo "$scratch"/dist/*.whl)
        ;;
    git) requirement="stepwell @ git+$(python -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')@$(git rev-parse HEAD)" ;;
    *) echo "error: unknown source '$source'; pass wheel or git" >&2 && exit 2 ;;
    esac
    mkdir -p "$scratch/$source/project"
    cp constraints.txt "$scratch/$source"
    cd "$scratch/$source/project"
    uv venv --quiet --python "$checkout/.venv/bin/python" ../venv
    uv pip install --quiet --python ../venv --constraints ../constraints.txt "$requirement"
    stepwell=$scratch/$source/venv/bin/stepwell

    "$stepwell" init >/dev/null
    "$stepwell" dev --port 0 --http-port 0 >../dev.log 2>&1 &
    dev=$!
    waited=0
    until [ -f .stepwell/dev.json ]; do
        if ! kill -0 "$dev" 2>/dev/null || [ $((waited += 1)) -gt 120 ]; then
            cat ../dev.log >&2
            echo "error: \`stepwell dev\` did not become ready" >&2
            exit 1
        fi
        sleep 1
    done

    # The very line that the banner tells a newcomer to type.
    suggestion=$(grep 'stepwell run ' ../dev.log)
    PATH=$scratch/$source/venv/bin:$PATH sh -c "$suggestion --json" >../run.json
    if ! grep -q SUCCEEDED ../run.json; then
        cat ../run.json ../dev.log >&2
        echo "error: the run did not succeed" >&2
        exit 1
    fi
    kill "$dev"
    wait "$dev"
    dev=
    echo "Installed from $source: init, dev and run work."
done
