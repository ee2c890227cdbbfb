import gc
import os
import shutil
from pathlib import Path

import pytest
from helpers import LEAF, TOP, TREE_YAML, write
from hypothesis import HealthCheck, settings

from jointwise.app.cli.app import main

# With no GPU, Triton interprets the fused kernel. It reads this when PyTorch first imports it.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

# For a long search with fresh seeds: JOINTWISE_EXAMPLES=300 pytest tests/engines/test_exactness.py
EXAMPLES = int(os.environ.get("JOINTWISE_EXAMPLES", 0))
settings.register_profile(
    "seeded",
    max_examples=EXAMPLES or 18,
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The libraries that the tests import make millions of objects, which the collector would walk again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return folder


@pytest.fixture(params=["compiled", "ilp"])
def engine(request):
    return request.param


@pytest.fixture
def job(tmp_path):
    """A schema and a folder of scores, whose answers are `EXPECTED`."""
    write(tmp_path, schema_yaml=TREE_YAML)
    return tmp_path / "schema.yaml", write(tmp_path / "scores", top_csv=TOP, leaf_csv=LEAF)


@pytest.fixture
def cli(capsys):
    """Run the command line, and return its exit status, output and error output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
