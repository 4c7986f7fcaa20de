# Every target sets up what it needs: .venv, and Redis and PostgreSQL if the machine has none.

INSTALLED := .venv/installed
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo chat test test-slow test-lowest test-deploy lint stubs reference constraints bench chaos test-model check-install redis postgresql bytecode

demo: redis
	.venv/bin/python examples/demo.py

chat: redis
	@scripts/install.sh chat
	@echo "Once Stepwell is ready, the page is at the address of its HTTP API."
	cd examples/chat && ../../.venv/bin/stepwell dev $(ARGS)

# Three workers fill two cores, since the tests often wait for a service.
PYTEST := .venv/bin/pytest -n 3 --dist loadscope --no-loadscope-reorder

test: redis postgresql bytecode
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: redis postgresql bytecode
	@scripts/install.sh cc chat chromium clients nginx prometheus valkey
	@scripts/install_peers.sh langgraph_dev
	$(PYTEST) -m slow $(ARGS)

# CI has time for the folders that lean most on Stepwell's dependencies. `ARGS=tests` runs them all.
test-lowest: ARGS ?= $(addprefix tests/,access client config http policies serving)
test-lowest: redis postgresql bytecode
	@scripts/install_lowest.sh
	PATH="$(CURDIR)/.venv-lowest/bin:$$PATH" $(PYTEST:.venv/%=.venv-lowest/%) -m "not slow" $(ARGS)

test-deploy: redis postgresql bytecode
	@scripts/install.sh kubernetes prometheus
	.venv/bin/pytest tests/deploy $(ARGS)

lint: $(INSTALLED)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	scripts/check_protos.sh
	.venv/bin/python scripts/make_reference.py --check

stubs: $(INSTALLED)
	scripts/make_stubs.sh

reference: $(INSTALLED)
	.venv/bin/python scripts/make_reference.py

# `make constraints ARGS=--upgrade` moves the pins; without it, only what pyproject.toml forces changes.
constraints: | .venv/bin/uv
	.venv/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

bench: redis postgresql
	@scripts/install_peers.sh
	.venv/bin/python -m benchmarks $(ARGS)

chaos: redis postgresql
	.venv/bin/python -m chaos $(ARGS)

test-model: redis
	scripts/test_model.sh

check-install: redis
	scripts/check_install.sh $(ARGS)

redis: $(INSTALLED)
	@scripts/install.sh redis

postgresql: $(INSTALLED)
	@scripts/install.sh postgresql pgvector

# The tests start hundreds of processes, each of which would compile the source under PYTHONDONTWRITEBYTECODE.
bytecode: $(INSTALLED)
	@.venv/bin/python -m compileall -q src services

$(INSTALLED): pyproject.toml constraints.txt | .venv/bin/uv
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt --editable '.[dev]'
	@touch $@

.venv/bin/uv:
	scripts/make_venv.sh
