# Benchmarks, for a quiet machine. The peers live apart from the product's build, and the Rust ones
# take some minutes to compile. docs/performance.md has the results.

.PHONY: bench bench-rust bench-python bench-rest bench-wheel

BENCH_VENV := build/bench-venv
BENCH_PYTHON := $(BENCH_VENV)/$(notdir $(BIN))/python

.NOTPARALLEL:
bench: bench-rust bench-c bench-python

bench-rust:
	cd benches && cargo bench --locked --bench peers --bench scale -- --quiet

bench-python: bench-wheel
	$(BENCH_PYTHON) benches/python/run.py
	$(BENCH_PYTHON) benches/python/paths.py

# The store, the report, interception, context receipts and, with nats-server, the fleet.
bench-rest: bench-wheel
	cd benches && cargo bench --locked --bench store
	for name in store report interception context fleet; do $(BENCH_PYTHON) benches/python/$$name.py || exit 1; done

bench-wheel: $(VENV)/created
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_PYTHON) -m pip install --quiet -r benches/python/requirements.txt ".[nats]"

lint: lint-apart

# The workspaces that stand apart are formatted too. Linting benches/ would compile every peer.
.PHONY: lint-apart
lint-apart:
	for place in benches fuzz examples/firmware; do cargo fmt --check --manifest-path $$place/Cargo.toml || exit 1; done
