# The Python tests on each supported interpreter, against a built wheel.

.PHONY: test-pythons abi3-wheel

PYTHONS ?= 3.11 3.12 3.13 3.14 3.14t
PYTHONS_OUT := build/pythons

test-pythons: $(addprefix test-python-,$(PYTHONS))

test-python-%: $(PYTHONS_OUT)/%/tools abi3-wheel
	$(call test_wheel,$*,abi3)

# Free-threaded Python loads no abi3 module.
test-python-3.14t: $(PYTHONS_OUT)/3.14t/tools $(VENV)/tools
	$(call build_wheel,3.14t,$(abspath $(PYTHONS_OUT)/3.14t/bin/python))
	$(call test_wheel,3.14t,3.14t)

abi3-wheel: $(VENV)/tools
	$(call build_wheel,abi3,$(BIN)/python)

define build_wheel
rm -rf $(PYTHONS_OUT)/wheel-$1
"$(BIN)/maturin" build --quiet --locked --interpreter "$2" --out $(PYTHONS_OUT)/wheel-$1
endef

define test_wheel
$(PYTHONS_PIP) --python $(PYTHONS_OUT)/$1 install --no-index --force-reinstall $(PYTHONS_OUT)/wheel-$2/*.whl
$(PYTHONS_OUT)/$1/bin/python -m pytest $(PYTEST_ARGS)
endef

PYTHONS_PIP = "$(BIN)/python" -m pip --quiet

# It takes python3.11 and so on from PATH, and otherwise from conda-forge.
.PRECIOUS: $(PYTHONS_OUT)/%/tools
$(PYTHONS_OUT)/%/tools: $(VENV)/created pyproject.toml
	export PATH="$$PATH:$(abspath $(PYTHONS_OUT)/conda-$*/bin)"; \
	command -v python$* || micromamba create --yes --channel conda-forge --prefix $(abspath $(PYTHONS_OUT)/conda-$*) \
		'$(if $(filter %t,$*),python-freethreading=$(*:t=),python-gil=$*)' && \
	python$* -m venv --without-pip $(@D)
	$(PYTHONS_PIP) --python $(@D) install --group test
	touch $@
