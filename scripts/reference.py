"""Write docs/api.md from the signatures and docstrings of the public names. A test checks that the page is current."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
WIDTH = 120
SIGNATURE_WIDTH = 80  # what the site shows without scrolling
TERM = r"(?:[a-z_]\w*|X)(?:, \w+)*: "  # the names of parameters, at the start of a line
CODE_OR_SHAPE = r"`[^`]*`|(?<!\w)(\[[^\]]*\])"  # Markdown would take a bare [batch, *axes] for a link

INTRODUCTION = """\
# API reference

<!-- scripts/reference.py writes this page from the docstrings. Change those, and run `make reference`. -->

This page has each public name, with its signature and its purpose. [The decoder in Python](python.md) describes the
forms of scores, and the keywords that `**extras` and `**keywords` stand for.
"""

# The sections of the page. A name that is in `__all__` and not here is an error, so none can be forgotten.
SECTIONS = {
    "Schemas": ["Schema", "Decision", "Hierarchy", "Rule", "Factor", "suggest"],
    "Decoding": ["Decoder", "Result", "Explanation", "BrokenRule", "Span"],
    "Linking and clustering": ["link", "cluster"],
    "Learning": ["LinearModel", "torch.JointLayer", "sklearn.JointClassifier"],
    "Language models": ["pydantic.Extractor", "pydantic.Extraction", "transformers.EntityTagger"],
    "Dask": ["dask.decode", "dask.decide"],
    "Errors and warnings": ["JointwiseError", "SchemaError", "InputError", "TooLargeError", "JointwiseWarning"],
}
MODULES = ["", "torch", "sklearn", "transformers", "pydantic", "dask"]
MADE_BY_THE_LIBRARY = {"Result", "Explanation", "pydantic.Extraction"}  # so their constructors are not shown
FOR_FRAMEWORKS = {"extra_repr", "get_params", "set_params"}


def public_objects() -> dict[str, Any]:
    """By its name under `jointwise`, each object that a public module exports."""
    objects = {}
    for suffix in MODULES:
        module = import_module(f"jointwise.{suffix}".rstrip("."))
        for name in module.__all__:
            objects[f"{suffix}.{name}".lstrip(".")] = getattr(module, name)
    return objects


def signature(name: str, function: Callable[..., Any]) -> str:
    """A block of code with the parameters and their defaults. Types are left to the prose, as scikit-learn does."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    call = name + str(bare).replace("'", '"')
    lines = textwrap.wrap(call, SIGNATURE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```text", *lines, "```"])


def prose(described: object) -> Iterator[str]:
    """The paragraphs of a docstring, in which lines such as `name: text` become a list."""
    for paragraph in (inspect.getdoc(described) or "").split("\n\n"):
        entries = re.split(rf"\n(?={TERM})", paragraph)
        if paragraph:
            yield "\n".join(map(_entry, entries))


def _entry(text: str) -> str:
    text = " ".join(text.split())
    text = re.sub(CODE_OR_SHAPE, lambda found: f"`{found[1]}`" if found[1] else found[0], text)
    term = re.match(rf"({TERM})", text)
    if term is None:
        return _wrapped(text)
    names = ", ".join(f"`{name}`" for name in term[1].removesuffix(": ").split(", "))
    return _wrapped(f"- {names}: {text[term.end() :]}", indent="  ")


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


def members(owner: type) -> Iterator[str]:
    """The blocks for a class's own methods and properties, in the order of its source."""
    for name, member in vars(owner).items():
        is_public = name == "__call__" or not name.startswith("_")
        if not is_public or name in FOR_FRAMEWORKS or name.endswith("_request"):
            continue
        if isinstance(member, property | cached_property) and member.__doc__:  # the class describes the others
            yield f"#### `{owner.__name__}.{name}`"
            yield from prose(member)
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield f"#### `{owner.__name__}.{name}`"
            yield signature(name, getattr(owner, name))
            yield from prose(getattr(owner, name))


def description(name: str, described: Any) -> Iterator[str]:
    """The blocks for one public name."""
    yield f"### `jointwise.{name}`"
    is_exception = isinstance(described, type) and issubclass(described, Exception)
    if not is_exception and name not in MADE_BY_THE_LIBRARY:
        yield signature(described.__name__, described)
    yield from prose(described)
    if is_exception:
        yield "It is a subclass of " + " and ".join(f"`{base.__name__}`" for base in described.__bases__) + "."
    if isinstance(described, type):
        yield from members(described)


def page() -> str:
    objects = public_objects()
    listed = {name for names in SECTIONS.values() for name in names}
    if listed != set(objects):
        raise ValueError(f"SECTIONS and the public names differ in {sorted(listed ^ set(objects))}")
    contents = ["| section | names |", "|---|---|"]
    blocks = []
    for title, names in SECTIONS.items():
        links = [f"[`{name}`](#jointwise{name.replace('.', '').lower()})" for name in names]
        contents.append(f"| {title} | {', '.join(links)} |")
        blocks.append(f"## {title}")
        for name in names:
            blocks.extend(description(name, objects[name]))
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
