# The tests, built for Windows and run under Wine. scripts/wine/run sets up what they need.

.PHONY: test-windows test-windows-rust test-windows-python windows-wheel

WINDOWS := x86_64-pc-windows-gnu
WINDOWS_OUT := build/windows
WITH_WINE := scripts/wine/run

test-windows: test-windows-rust test-windows-python

test-windows-rust:
	$(WITH_WINE) cargo test --locked --workspace --exclude workticket-python --target $(WINDOWS) \
		--no-fail-fast

test-windows-python: windows-wheel
	$(WITH_WINE) wine python -m pytest $(PYTEST_ARGS)

# Installed by Windows' own pip, which makes workticket.exe.
windows-wheel: $(VENV)/tools $(WINDOWS_OUT)/tools
	rm -rf $(WINDOWS_OUT)/wheel
	env -u PYO3_PYTHON $(WITH_WINE) "$(BIN)/maturin" build --locked --target $(WINDOWS) \
		--out $(WINDOWS_OUT)/wheel
	$(WITH_WINE) wine python -m pip install --quiet --no-index --force-reinstall $(WINDOWS_OUT)/wheel/*.whl

# The host's pip judges markers as on Linux, so pytest's colorama must be named.
$(WINDOWS_OUT)/tools: $(VENV)/created pyproject.toml
	$(WITH_WINE) "$(BIN)/python" -m pip install --quiet --upgrade --group test colorama \
		--target $(WINDOWS_OUT)/venv/Lib/site-packages \
		--platform win_amd64 --python-version 3.11 --only-binary :all:
	touch $@
