"""Imports run one way, and each heavy library has one home."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jointwise

ROOT = Path(jointwise.__file__).parent
# A part may import those in earlier groups, and never another of its own group.
LAYERS = [
    ["errors", "arrays", "names"],
    ["text_input", "safe_write", "language"],
    ["tabular"],
    ["schema"],
    ["ground"],
    ["compiled", "ilp"],
    ["inputs"],
    ["weighting"],
    ["decoding", "weights_file"],
    ["evaluation"],
    ["learning", "diagnosis"],
    ["linear"],
    ["api", "report"],
    ["files", "__init__", "torch", "sklearn"],
    ["streaming"],
    ["dask"],
    ["cli"],
    ["__main__"],
]
HOMES = {
    "numba": {"compiled.lanes", "compiled.jit"},
    "highspy": {"ilp.highs"},
    "duckdb": {"tabular"},
    "torch": {"torch"},
    "sklearn": {"sklearn"},
    "dask": {"dask"},
    "distributed": {"dask"},
}


def imports(path):
    package = ".".join(("jointwise", *path.relative_to(ROOT).parts[:-1]))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = {".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports(path)) for path in ROOT.rglob("*.py")}


def own_modules(names):
    for name in names:
        if name.startswith("jointwise."):
            inner = name.removeprefix("jointwise.")
            yield inner if inner in IMPORTS else inner.rpartition(".")[0] or "__init__"


def test_imports_run_one_way():
    level = {part: at for at, parts in enumerate(LAYERS) for part in parts}
    graph = {module: set(own_modules(names)) for module, names in IMPORTS.items()}
    for module, imported in graph.items():
        part = module.split(".")[0]
        assert not [
            other for other in imported if (used := other.split(".")[0]) != part and level[used] >= level[part]
        ], module
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("library", HOMES)
def test_a_library_has_one_home(library):
    users = {module for module, names in IMPORTS.items() if any(name.split(".")[0] == library for name in names)}
    assert {module for module in users if module.split(".")[0] not in HOMES[library]} <= HOMES[library]
