PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-oldest lint

demo: $(VENV)/usable
	$(BIN)/tilerestore demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto --dist loadfile --nbmake tests tilerestore notebooks

# Pins every dependency to its lower bound. Old releases warn about each other, so warnings are not errors here.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/pins.txt --editable '.[dev]'
	.venv-oldest/bin/pytest -q -n auto --dist loadfile -W default

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo needs neither the extras nor the tools.
$(VENV)/usable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed: $(VENV)/usable
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
