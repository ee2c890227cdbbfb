"""Imports run one way, and each heavy library has one home."""

import ast
import graphlib
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jointwise

ROOT = Path(jointwise.__file__).parent
# Each imports only from itself and those before it. The modules after `app` only export what is public.
ROOMS = ["base", "schema", "ground", "engines", "decoding", "analysis", "api", "app"]
HOMES = {
    "numba": ("engines.plans.lanes", "engines.jit"),
    "highspy": ("engines.ilp.highs",),
    "duckdb": ("base.tabular",),
    "narwhals": ("base.frames",),
    "torch": ("api.torch", "api.transformers"),
    "triton": ("api.torch.fused.kernel",),
    "transformers": ("api.transformers",),
    "sklearn": ("api.sklearn",),
    "pydantic": ("api.pydantic",),
    "pydantic_core": ("api.pydantic",),
    "dask": ("app.dask",),
    "distributed": ("app.dask",),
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


GRAPH = {module: set(own_modules(names)) for module, names in IMPORTS.items()}


def room(module):
    name = module.split(".")[0]
    return ROOMS.index(name) if name in ROOMS else len(ROOMS)


def test_imports_run_one_way():
    for module, imported in GRAPH.items():
        assert not [other for other in imported - {"__init__"} if room(other) > room(module)], module
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_each_folder_is_a_room():
    assert {module.split(".")[0] for module in GRAPH if "." in module} == set(ROOMS)


@pytest.mark.parametrize("library", HOMES)
def test_a_library_has_one_home(library):
    users = {module for module, names in IMPORTS.items() if any(name.split(".")[0] == library for name in names)}
    assert [module for module in users if not module.startswith(HOMES[library])] == []


ENGINES = {module.split(".")[1] for module in GRAPH if module.count(".") == 2 and module.startswith("engines.")} - {
    "plans"
}


def engine_of(module):
    parts = module.split(".")
    return parts[1] if len(parts) > 1 and parts[0] == "engines" and parts[1] in ENGINES else None


def test_only_the_choice_imports_from_an_engines_folder():
    for module, imported in GRAPH.items():
        imported = imported - {"engines.ilp.export"}  # it writes a file, and solves nothing
        others = {engine_of(other) for other in imported} - {None, engine_of(module)}
        assert not others or module == "engines.choice", (module, others)


def test_no_code_outside_names_an_engine():
    """The option `engine` is a user's word, which the public classes only declare and pass on."""
    names = {"compiled", "ilp", "knapsack", "lookup", "closure", "flow", "packing", "prices", "messages", "specialists"}
    for path in ROOT.rglob("*.py"):
        if path.relative_to(ROOT).parts[0] in ("ground", "decoding", "analysis"):
            texts = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            assert not texts & names, path


def test_each_class_has_its_own_name():
    """The nodes of the rule language are left out, as they are always written with their module, as `tree.Cell`."""
    paths = (path for path in ROOT.rglob("*.py") if path != ROOT / "schema/language/tree.py")
    classes = (node for path in paths for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []
