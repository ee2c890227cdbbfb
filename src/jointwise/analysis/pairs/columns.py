"""Tell from a header which columns of a table of pairs to read."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ...base.errors import InputError, listing, unknown
from ...base.names import folded, respelt

SOURCE = "source_dataset"  # Splink's column for the table that a record is from
MATCH_WEIGHT = "match_weight"  # Splink's log odds, in bits
_USUAL = "left", "right", "probability"
_SPLINK = "unique_id_l", "unique_id_r", "match_probability"

Source: TypeAlias = str | Sequence[str] | None


class PairColumns(NamedTuple):
    """The columns by their roles, as the table spells them."""

    ids: tuple[str, str]
    probability: str | None
    weight: str | None  # of Splink's; there is this or a probability, or both
    sources: tuple[str, ...]  # the left record's and the right's, or none
    source_name: str  # the column for a record's source in gold and in clusters
    described: tuple[str, ...]  # with no sources, two columns that say something else of the two records, if any do

    @property
    def from_splink(self) -> bool:
        return _sides(self.ids[0]) == [folded(name) for name in self.ids]

    @property
    def numbers(self) -> list[str]:
        return [name for name in (self.probability, self.weight) if name]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.ids, *self.numbers, *self.sources, *self.described]))


def find_columns(header: Sequence[str], left: str, right: str, score: str, source: Source) -> PairColumns:
    """Splink's columns stand in for those that have their default names, and letter case does not matter."""
    header = [name for name in header if isinstance(name, str)]
    found = []
    for asked, usual, splink in zip((left, right, score), _USUAL, _SPLINK, strict=True):
        choices = [asked, splink] if asked == usual else [asked]
        present = _present(choices, header)
        if not present:
            raise InputError(f"the pairs: {unknown('column', asked, header)}; name theirs with left, right and score")
        found.append(present[0])
    if len(set(found)) < 3:
        raise InputError(f"left, right and score must be three columns, not {listing(found)}")
    left, right, score = found
    has_weights = folded(score) in (_SPLINK[2], MATCH_WEIGHT)
    weight = next(iter(_present([MATCH_WEIGHT], header)), None) if has_weights else None
    sources, source_name = _sources(header, source)
    described = () if sources else _first_described([name for name in header if name not in found])
    return PairColumns((left, right), None if score == weight else score, weight, sources, source_name, described)


def _present(names: Sequence[str], header: Sequence[str]) -> list[str]:
    return [name for name in respelt(names, header) if name in header]


def _sides(name: str) -> list[str]:
    """The two columns that Splink makes of one, given that one's name or the left one's."""
    stem = folded(name).removesuffix("_l")
    return [f"{stem}_l", f"{stem}_r"]


def _sources(header: Sequence[str], source: Source) -> tuple[tuple[str, ...], str]:
    if source is None:
        present = _present(_sides(SOURCE), header)
        return tuple(present) if len(present) == 2 else (), SOURCE
    names = _sides(source) if isinstance(source, str) else list(source)
    if len(names) != 2:
        raise InputError(f"`source` is one name, as in NAME_l and NAME_r, or two columns, not {listing(names)}")
    names = respelt(names, header)
    for name in names:
        if name not in header:
            raise InputError(f"the source of the pairs: {unknown('column', name, header)}")
    return tuple(names), source.removesuffix("_l") if isinstance(source, str) else "source"


def _first_described(header: Sequence[str]) -> tuple[str, ...]:
    """Splink writes the column of sources before all others that describe a record, whatever it is called."""
    pairs = (_present(_sides(name), header) for name in header if folded(name).endswith("_l"))
    return next((tuple(pair) for pair in pairs if len(pair) == 2), ())
