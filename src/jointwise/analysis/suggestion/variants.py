"""Tell a label that was typed oddly now and then from a label of its own."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ...base.names import folded

_FEW = 2  # cells, which are a slip however rare the usual spelling is
_RARE = 0.25  # as a share of the usual spelling's cells


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each text, given how many cells have it, the commonest that differs only in letter case or spaces.

    If two spellings of any label are both common, the column tells labels apart that way, and all stay as they are.
    """
    variants = defaultdict(list)
    for text in counts:
        variants[folded(text)].append(text)
    usual = {text: text for text in counts}
    if len(variants) == len(usual):
        return usual
    styles = Counter(map(_style, counts))
    for texts in variants.values():
        commonest = max(texts, key=lambda text: (counts[text], styles[_style(text)], text))
        most_slips = max(_FEW, _RARE * counts[commonest])
        if any(counts[text] > most_slips for text in texts if text != commonest):
            return {text: text for text in counts}
        usual.update(dict.fromkeys(texts, commonest))
    return usual


def _style(text: str) -> tuple[bool, ...]:
    """How a label is typed. Between spellings that are as common, the one that looks like the other labels wins."""
    return text.islower(), text.isupper(), text == text.strip()
