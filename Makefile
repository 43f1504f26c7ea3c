PYTHON ?= python3
BIN := .venv/bin
export DS_BUILD_OPS = 0
PHOTO := docs/images/coffee.jpg

.PHONY: demo test test-oldest lint store

demo: .venv/installed
	$(BIN)/kaug caption $(PHOTO)
	@echo "Retrieved from the bundled store (entry, score, type, region):"
	@$(BIN)/kaug store search bundled $(PHOTO)

test: .venv/installed-dev
	$(BIN)/pytest

test-oldest: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/oldest transformers==5.27.0
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest tests/test_docs.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs WordNet 3.0: apt-get install wordnet-base
store: .venv/installed-dev
	$(BIN)/python -m kaug_hf.knowledge.bundled

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@ .venv/installed
