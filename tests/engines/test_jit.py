"""A saved kernel is used only while all that it includes is unchanged, and a bad cache never stops a run."""

import importlib
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

SOURCES = {
    "constants": "STEP = 1\n",
    "parts": """
from jointwise.engines.jit import part
from .constants import STEP

@part
def advance(x):
    return x + STEP
""",
    "kernels": """
from jointwise.engines.jit import kernel
from .parts import advance

@kernel
def run(x):
    return advance(x)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    folder = tmp_path / "toy_engine"
    folder.mkdir()
    for name, text in SOURCES.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def run_afresh():
    """The kernel's value at 10, and whether it came from the cache."""
    for name in [name for name in sys.modules if name.startswith("toy_engine")]:
        del sys.modules[name]
    run = importlib.import_module("toy_engine.kernels").run
    return run(10), bool(run.stats.cache_hits)


@pytest.mark.parametrize(("name", "old", "new", "value"), [("constants", "1", "2", 12), ("parts", "+", "-", 9)])
def test_a_change_to_an_included_file_is_seen(package, name, old, new, value):
    assert [run_afresh(), run_afresh()] == [(11, False), (11, True)]
    (package / f"{name}.py").write_text(SOURCES[name].replace(old, new))
    assert [run_afresh(), run_afresh()] == [(value, False), (value, True)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_replaced(package, suffix):
    run_afresh()
    (damaged,) = package.rglob(f"*.{suffix}")
    damaged.write_bytes(b"")
    assert [run_afresh(), run_afresh()] == [(11, False), (11, True)]


def test_a_failed_save_leaves_no_stale_kernel(package, monkeypatch):
    def fail(*_):
        raise OSError("File too large")

    run_afresh()
    (package / "kernels.py").write_text(SOURCES["kernels"].replace("advance(x)", "advance(x) * 2"))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    assert [run_afresh(), run_afresh()] == [(22, False), (22, False)]
