PYTHON ?= python3

.PHONY: demo test docs reference lowest bench

demo: .venv/.demo
	.venv/bin/jointwise demo

test: .venv/.test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	@# mypy uses one core, so it runs beside the tests.
	.venv/bin/mypy & types=$$!; .venv/bin/pytest -q --numprocesses 2 --dist loadfile; tests=$$?; wait $$types && exit $$tests

# The manual as a site, in build/site. The tests build it too.
docs: .venv/.docs
	.venv/bin/mkdocs build

# docs/api.md, from the docstrings. It imports every extra, and the tests check that the page is current.
reference: .venv/.test
	.venv/bin/python scripts/reference.py

# The tests, on the lowest version of each library that pyproject.toml allows.
# Those call what their own newer dependencies deprecate, as Typer does with Click.
lowest: | .venv-lowest/bin/python
	.venv-lowest/bin/python scripts/lowest.py > .venv-lowest/requirements.txt
	.venv-lowest/bin/python -m pip install -q -r .venv-lowest/requirements.txt -e .
	.venv-lowest/bin/python -m pytest -q -W ignore::DeprecationWarning -W ignore::FutureWarning $(ONLY)

bench: .venv/.bench
	.venv/bin/python benchmarks/run.py $(ONLY)

.venv/bin/python .venv-lowest/bin/python: %/bin/python:
	$(PYTHON) -m venv $*

.venv/.demo: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e .
	touch $@

.venv/.test .venv/.bench .venv/.docs: .venv/.%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e ".[$*]"
	touch $@
