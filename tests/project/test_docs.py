"""The examples and the manual's snippets run, and print what they say they do."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import jointwise as jw

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def stated_output(code):
    return [line.removeprefix("#").removeprefix(" ") for line in code.partition("# Output:\n")[2].splitlines()]


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path))
    assert capsys.readouterr().out.splitlines() == stated_output(path.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, cli, capsys, tmp_path, monkeypatch):
    """Runs a page's blocks in order, beside a copy of the demo: Python, whole schemas, and `$ jointwise` commands."""
    monkeypatch.chdir(tmp_path)
    cli("demo", "--copy", "demo")
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(block, names)
            assert capsys.readouterr().out.splitlines() == stated_output(block)
        elif language == "yaml" and "version:" in block:
            path = Path(block.split()[1] if block.startswith("# ") else "schema.yaml")
            path.write_text(block, encoding="utf-8")
            jw.Schema.load(path)
        elif language == "console":
            for command, shown in re.findall(r"(?ms)^\$ jointwise ([^\n]*)\n(.*?)(?=^\$|\Z)", block):
                status, output, errors = cli(*shlex.split(command))
                assert status == 0, errors
                pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("...\n"))
                assert re.fullmatch(pattern, " ".join((output + errors).split())), output + errors
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists()
