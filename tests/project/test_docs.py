"""The examples and the manual's snippets run, and print what they say they do. The site builds."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import reference

import jointwise as jw

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - {reference.PAGE})]


def stated_output(code):
    return [line.removeprefix("#").removeprefix(" ") for line in code.partition("# Output:\n")[2].splitlines()]


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def save_tagger(folder):
    """A tiny untrained model, which `from_pretrained` finds before it asks the network for one of that name."""
    from transformers import BertConfig, BertForTokenClassification, BertTokenizer

    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(vocab_size=5, id2label=dict(enumerate(["O", "B-PER", "I-PER"])), **sizes)
    BertForTokenClassification(config).save_pretrained(folder)
    BertTokenizer().save_pretrained(folder)


def run_session(block, cli):
    """`$ cat FILE` shows a file, or makes it if there is none. In what is shown, `...` stands for any text."""
    for command, shown in re.findall(r"(?ms)^\$ ((?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$|\Z)", block):
        program, *arguments = shlex.split(command.replace("\\\n", ""))
        if program == "cat":
            if not (path := Path(*arguments)).exists():
                path.write_text(shown, encoding="utf-8")
            printed = path.read_text(encoding="utf-8")
        else:
            status, output, errors = cli(*arguments)
            assert (program, status) == ("jointwise", 0), errors
            printed = output + errors
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.fullmatch(pattern, " ".join(printed.split())), printed


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    try:
        runpy.run_path(str(path))
    except OSError as error:
        if "huggingface.co" not in str(error):
            raise
        pytest.skip("its model cannot be downloaded")
    assert capsys.readouterr().out.splitlines() == stated_output(path.read_text())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_page(page, cli, capsys, tmp_path, monkeypatch):
    """Runs a page's blocks in order, in an empty folder: Python, schemas, and sessions of commands."""
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    if "demo/" in text and "$ jointwise demo --copy demo" not in text:
        cli("demo", "--copy", "demo")
    for folder in re.findall(r'EntityTagger\("(.*?)"', text):
        save_tagger(folder)
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if language == "python":
            exec(block, names)
            assert capsys.readouterr().out.splitlines() == stated_output(block)
        elif language == "yaml":
            path = Path(block.split()[1] if block.startswith("# ") else "schema.yaml")
            path.write_text(block, encoding="utf-8")
            jw.Schema.load(path)
        elif language == "console":
            run_session(block, cli)
        elif language == "json":
            json.loads(block)
        else:  # only installing is left untested
            assert language == "sh"
            assert all(line.startswith(("pip install ", "make ")) for line in block.splitlines())


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("experiments/*/README.md"))], ids=name_of)
def test_links_outside_the_site(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https:)([^)]+)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_site_builds_and_needs_no_network(tmp_path):
    """The build is strict, so a page that is not in the menu, or a link to no heading, fails it."""
    built = subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, capture_output=True)
    assert built.returncode == 0, built.stderr.decode()
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:link|script|img)\b[^>]*(?:href|src)="(?:https?:)?//[^>]*', page.read_text("utf-8"))


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make reference`"
