PYTHON ?= python3

.PHONY: demo test docs reference lowest bench

demo: .venv/.demo
	.venv/bin/jointwise demo

# Each of the two workers has a core, so the idle threads of BLAS and PyTorch would only spin in the other's way.
test: export OMP_NUM_THREADS = 1
test: .venv/.test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	@# Many tests start a process, and none should have to compile the source again.
	.venv/bin/python -m compileall -q src
	@# mypy uses one core. Beside it, the demo compiles the largest kernels once, which else each worker would.
	.venv/bin/mypy & types=$$!; \
	.venv/bin/jointwise demo > /dev/null; \
	.venv/bin/pytest -q --numprocesses 2 --dist worksteal; tests=$$?; \
	wait $$types && exit $$tests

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

# The pip that comes with Python 3.11 takes three times as long to resolve these, and any pip compiles on one core.
# Some packages hold files for a later Python, which do not compile and are never imported.
.venv/.test .venv/.bench .venv/.docs: .venv/.%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q "pip>=26"
	.venv/bin/python -m pip install -q --no-compile -e ".[$*]"
	.venv/bin/python -m compileall -qq -j 0 -x '/tests/|/transformers/models/' .venv/lib || true
	touch $@
