"""Recognise a name that was typed in another letter case or with stray spaces."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

# What fastText and R's tidymodels put before a label.
TOOL_PREFIX = re.compile(r"^(__label__|\.pred_)")
# What `str.strip` removes, for the libraries that must strip a cell exactly as Python does.
WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1))))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def spellings(known: Iterable[str], forms: Callable[[str], Iterable[str]] = lambda name: [name]) -> dict[str, str]:
    """Each known name by its folded form. Names that fold alike are left out, as only exact spelling parts them."""
    by_form: dict[str, str | None] = {}
    for name in known:
        for form in set(map(folded, forms(name))):
            by_form[form] = None if form in by_form else name
    return {form: name for form, name in by_form.items() if name is not None}


def respelt(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Each name as it is spelt among the known ones, or else as it is."""
    names = list(names)
    forms = {} if all(name in known for name in names) else spellings(known)
    return [name if name in known else forms.get(folded(name), name) for name in names]


def as_tools_write(name: str) -> list[str]:
    """As R makes a column's name of it, and as fastText's labels stand in for its spaces."""
    dotted = re.sub(r"[^\w.]", ".", name)
    in_r = dotted if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{dotted}"
    return [name, dotted, in_r, name.replace(" ", "_"), name.replace(" ", "-")]


def in_id_order(labels: Mapping[Any, Any]) -> list[Any] | None:
    """The labels of Hugging Face's `id2label` or `label2id`; None for any other mapping."""
    ids = [str(number) for number in range(len(labels))]
    by_id = {str(key): label for key, label in labels.items() if isinstance(label, str)}
    if by_id.keys() != set(ids):
        by_id = {str(key): label for label, key in labels.items() if isinstance(key, Integral)}
    return [by_id[key] for key in ids] if ids and by_id.keys() == set(ids) else None
