"""What a release offers stays: its signatures and flags, and the files that users stored with it."""

import dataclasses
import inspect
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest
import typer

import jointwise as jw
from jointwise.app.cli.app import app
from jointwise.pydantic import Extraction

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODULES = ("jointwise", *(f"jointwise.{extra}" for extra in ("torch", "sklearn", "dask", "transformers", "pydantic")))
MADE_FOR_THE_USER = (jw.Result, jw.Explanation, jw.Span, Extraction)


def parameters(name, function):
    """A line for each, so that a new option adds a line and changes none."""
    yield f"{name}()"
    for place, each in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        if each.kind is each.VAR_KEYWORD and each.annotation is Any:
            yield f"{name}(**)"
        elif each.kind is each.VAR_KEYWORD:
            (keywords,) = each.annotation.__args__
            yield from (f"{name}(*, {keyword}=None)" for keyword in keywords.__annotations__)
        else:
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({'*' if each.kind is each.KEYWORD_ONLY else place}, {each.name}{default})"


def members(name, kind):
    yield f"{name}: {', '.join(base.__name__ for base in kind.__bases__)}"
    if issubclass(kind, BaseException):
        return
    if kind not in MADE_FOR_THE_USER:
        yield from parameters(name, kind.__init__)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in dict.fromkeys([*fields, *vars(kind)]):
        if member in fields or not member.startswith(("_", "set_fit_request", "set_score_request")):
            value = getattr(kind, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield from parameters(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]


def interface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (members if inspect.isclass(value) else parameters)(f"{module.__name__}.{name}", value)
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            yield from (
                f"jointwise {name} {flag} = {'required' if each.required else each.default}" for flag in each.opts
            )


def test_the_public_interface_is_the_recorded_one():
    found, recorded = set(interface()), set((FIXTURES / "api.txt").read_text().splitlines())
    assert sorted(recorded - found) == [], "this would break programs that use a release"
    assert sorted(found - recorded) == [], "if this is meant to be public for good, add it to api.txt"


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "sklearn", "dask", "pandas", "pyarrow", "duckdb", "numba", "highspy", "scipy", "pydantic"}
    program = f"import sys, jointwise; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format*")), ids=lambda folder: folder.name)
def test_stored_files_open_whole_and_give_their_answers(cli, folder, engine, tmp_path):
    files = folder / "schema.yaml", folder / "scores.jsonl", "--weights", folder / "weights.json"
    for command, answers in ("decode", folder / "answers.jsonl"), ("decide", folder / "decided.jsonl"):
        if command == "decode" or answers.exists():
            found = list(map(json.loads, cli(command, *files, "--engine", engine)[1].splitlines()))
            expected = list(map(json.loads, answers.read_text().splitlines()))
            assert found == [line | {"objective": pytest.approx(line["objective"])} for line in expected]
    jw.Decoder(jw.Schema.load(files[0]), weights=files[3]).save_weights(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(files[3].read_text())


if __name__ == "__main__":
    print(*interface(), sep="\n")
