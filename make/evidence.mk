# Slow evidence, apart from `make test`. docs/evidence.md has the results and the tools needed.

.PHONY: mutants

# A mutant may loop or allocate for ever. Limiting CPU time rather than the clock's keeps a busy
# machine from failing a test that would have passed. It edits core/src in place while it runs.
mutants:
	mkdir -p target
	ulimit -c 0 && RUSTC_BOOTSTRAP=1 RUST_BACKTRACE=0 cargo mutants --package workticket --in-place \
		--cargo-arg="--config=target.'cfg(unix)'.runner='prlimit --cpu=15 --as=2000000000'" \
		--timeout 3600 --output target $(MUTANTS)
