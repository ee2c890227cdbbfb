"""For the site's API reference: lay out the docstrings' `name: text` lines as Markdown definition lists."""

import re

import griffe


class Definitions(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text = re.sub(r"(?m)^([\w, ]{1,40}): ", _term, obj.docstring.value)
            obj.docstring.value = re.sub(r"(?<!`)(\[[^\]`]*\*[^\]]*\])(?!`)", r"`\1`", text)  # shapes, which have a *


def _term(match: re.Match[str]) -> str:
    names = match[1].split(", ")
    if match.start() == 0 or not all(name.isidentifier() for name in names):
        return match[0]
    return "\n" + ", ".join(f"`{name}`" for name in names) + "\n:   "
