"""Recognise a name that was typed in another letter case or with stray spaces."""

import unicodedata
from collections.abc import Collection, Iterable


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def spellings(known: Iterable[str]) -> dict[str, str]:
    """Each known name by its folded form. Names that fold alike are left out, as only exact spelling parts them."""
    by_form: dict[str, str | None] = {}
    for name in known:
        form = folded(name)
        by_form[form] = None if form in by_form else name
    return {form: name for form, name in by_form.items() if name is not None}


def respelt(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Each name as it is spelt among the known ones, or else as it is."""
    names = list(names)
    forms = {} if all(name in known for name in names) else spellings(known)
    return [name if name in known else forms.get(folded(name), name) for name in names]
