PYTHON ?= python3

.PHONY: demo test bench

demo: .venv/.demo
	.venv/bin/jointwise demo

test: .venv/.test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/pytest -q --numprocesses 2 --dist loadfile

bench: .venv/.bench
	.venv/bin/python benchmarks/run.py $(ONLY)

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e ".[$*]"
	touch $@
