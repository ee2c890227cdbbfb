"""Read the terms of an OBO file, with the edges by which a term always implies another.

A few tags are all that is needed, which does not repay a parser that brings a graph library with it.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from .entries import Entry, from_entries
from .graph import Taxonomy

_PART_OF = ("part_of", "BFO:0000050", "http://purl.obolibrary.org/obo/BFO_0000050")
_STANZA = re.compile(r"^(?=\[\w+\])", re.MULTILINE)
_TAG = re.compile(
    r"^[ \t]*(id|name|namespace|default-namespace|import|alt_id|is_a|relationship|is_obsolete|xref):[ \t]*(\S.*)",
    re.MULTILINE,
)
_WORD = re.compile(r"[^\s!{]+")
_BEFORE_COMMENT = re.compile(r"((?:\\.|[^\\])*?)\s*(?: !.*)?")
# An edge with this qualifier holds only in some context, such as one species.
_CONDITIONAL = re.compile(r"[^!]*\{[^}]*\bgci_(filler|relation)\b")


class _Stanza(NamedTuple):
    row: int
    tags: defaultdict[str, list[str]]

    def words(self, tag: str) -> list[str]:
        """The first word of each line with this tag."""
        return [word for value in self.tags[tag] for word in _WORD.findall(value)[:1]]

    def word(self, tag: str, default: str = "") -> str:
        return next(iter(self.words(tag)), default)

    def edges(self, tag: str) -> list[list[str]]:
        """The words of each line with this tag that holds without a condition."""
        return [_WORD.findall(value) for value in self.tags[tag] if not _CONDITIONAL.match(value)]

    def name(self) -> str:
        match = _BEFORE_COMMENT.fullmatch(self.tags["name"][0]) if self.tags["name"] else None
        return re.sub(r"\\(.)", r"\1", match[1]) if match else ""


def from_obo(text: str, separator: str) -> Taxonomy:
    """Obsolete terms are no nodes, and an edge to a term that another file defines is left out."""
    header, stanzas, relations = _stanzas(text)
    obsolete = {key: term for key, term in stanzas.items() if term.word("is_obsolete") == "true"}
    terms = {key: term for key, term in stanzas.items() if key not in obsolete}
    usual_namespace = header.word("default-namespace")
    namespaces = {key: term.word("namespace", usual_namespace) for key, term in terms.items()}
    known = {*terms, *(former for term in terms.values() for former in term.words("alt_id"))}
    part_of = {*_PART_OF, *(key for key, relation in relations.items() if _means_part_of(relation))}

    def is_elsewhere(parent: str, child: str) -> bool:
        """Without an import, an unknown parent with its child's own prefix is a mistake, which is reported."""
        is_imported = bool(header.tags["import"]) or _prefix(parent) != _prefix(child)
        return parent not in known and (is_imported or parent in obsolete)

    def share_a_namespace(whole: str, part: str) -> bool:
        return len({namespaces.get(whole, ""), namespaces[part]} - {""}) < 2

    entries = []
    for key, term in terms.items():
        kinds = [words[0] for words in term.edges("is_a") if words]
        wholes = [words[1] for words in term.edges("relationship") if len(words) > 1 and words[0] in part_of]
        parents = [*kinds, *(whole for whole in wholes if share_a_namespace(whole, key))]
        parents = [parent for parent in parents if not is_elsewhere(parent, key)]
        entries.append(Entry(term.row, key, term.name(), parents, former_ids=term.words("alt_id")))
    retired = {*obsolete, *(former for term in obsolete.values() for former in term.words("alt_id"))}
    return from_entries(entries, separator, retired - known)


def _stanzas(text: str) -> tuple[_Stanza, dict[str, _Stanza], dict[str, _Stanza]]:
    """The header, and the terms and the relations by id. Stanzas with the same id are one."""
    header = _Stanza(1, defaultdict(list))
    by_kind: dict[str, dict[str, _Stanza]] = defaultdict(dict)
    row = 1
    for number, lines in enumerate(_STANZA.split(text)):
        stanza = _Stanza(row, defaultdict(list)) if number else header
        for tag, value in _TAG.findall(lines):
            stanza.tags[tag].append(value)
        kind = lines.partition("]")[0].removeprefix("[") if number else ""
        first = by_kind[kind].setdefault(stanza.word("id"), stanza)
        if first is not stanza:
            for tag, values in stanza.tags.items():
                first.tags[tag] += values
        row += lines.count("\n")
    return header, by_kind["Term"], by_kind["Typedef"]


def _means_part_of(relation: _Stanza) -> bool:
    return relation.name() in ("part of", "part_of") or any(xref in _PART_OF for xref in relation.words("xref"))


def _prefix(key: str) -> str:
    """The ontology that an id belongs to, such as GO."""
    return key.rpartition(":")[0]
