"""Ask a decoder for a draft's best answer, and for the probability of each candidate under the rules."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ...base.errors import InputError, JointwiseError, SchemaError
from ..decoder import Decoder
from ..result import Result
from ..schema import Schema
from .drafts import Draft, DraftCell
from .form import AnySlot, ListSlot, ObjectSlot, ValueSlot, slots_in
from .rules import translate
from .terms import as_fact

OTHER = 0.01  # the least probability of something else, as for any shortlist
OTHER_WITH_SOURCE = 0.001  # the values in the text already stand for most of what a reply leaves unlisted
MOST_CANDIDATES = 100  # of one field
MOST_NUMBERS = 12  # of one field that a rule may compute with
MOST_TOTALS = 4096  # combinations of the candidates that one sum over a list reads
MOST_MULTIPLIED_TOTALS = 48  # the same, where a rule multiplies or divides the sum by another field
_IF_BORNE_OUT = 0.02  # the least share of its probability that something else keeps where a rule bears a field out
_IF_EXPLAINED = 10  # how much likelier a draft is for each value of the source that it accounts for
_LEAST = 1e-4  # a less likely candidate counts as something else
_FLOOR = 1e-9  # for the value that a reply wrote, which is always a candidate
_FEWER = (4, 2, 1)  # candidates of a field, which are tried in turn if the rules cannot take more


Shortlists: TypeAlias = dict[DraftCell, dict[str, float]]  # the probability of each label of each cell


class Answer(NamedTuple):
    """A label for each cell of a draft, or None where it is something else."""

    labels: dict[DraftCell, str | None]
    probability: float


@dataclass
class Weighed:
    """A draft under the rules."""

    draft: Draft
    record: dict[str, Any]
    best: dict[DraftCell, str | None]
    marginals: Shortlists
    log_mass: float  # its weight, and the chance that its fields keep the rules and account for the source
    fault: str = ""  # why the rules could not be applied, if so


class RuleSet:
    """Some slots as the `per-cell` decisions of a schema, with translated rules over them."""

    def __init__(self, form: ObjectSlot, slots: Collection[AnySlot], rules: Sequence[Mapping[str, Any]]) -> None:
        self._slots = dict.fromkeys(slot for slot in slots_in(form) if slot in slots)
        self._lists = [slot for slot in slots_in(form) if isinstance(slot, ListSlot)]
        # Each list of candidates leaves its own room for something else.
        decisions = {
            slot.decision: {"labels": "per-cell", "other": 0, "over": [slot.within.axis] if slot.within else []}
            for slot in self._slots
        }
        self._schema = Schema.from_dict({"version": 1, "decisions": decisions, "rules": list(rules)})
        self.decoder = self.new_decoder()

    def new_decoder(self) -> Decoder:
        return Decoder(self._schema, engine="compiled", threads=1)

    def cells_of(self, draft: Draft) -> list[DraftCell]:
        return [cell for cell in draft.cells if cell.slot in self._slots]

    def record(self, draft: Draft, facts: Mapping[str, Any], lists: Shortlists) -> dict[str, Any]:
        positions = {slot.fact: draft.positions.get(slot, []) for slot in self._lists}
        return {"scores": self.by_decision(lists), "given": {**facts, **positions}}

    def by_decision(self, by_cell: Mapping[DraftCell, object]) -> dict[str, Any]:
        """Scores or gold, as a record has them."""
        values: dict[str, Any] = {slot.decision: [] for slot in self._slots if slot.within}
        for cell, value in by_cell.items():
            if cell.slot.within:
                values[cell.slot.decision].append(value)
            else:
                values[cell.slot.decision] = value
        return values


class Weigher:
    """A weigher weighs the drafts of one model under its rules."""

    def __init__(self, form: ObjectSlot, rules: Sequence[Mapping[str, Any]]) -> None:
        slots = set(slots_in(form))
        translations = []
        for keys in rules:
            try:
                translations.append(translate(form, keys))
                RuleSet(form, slots, [translations[-1].rule])  # so that a fault is told of the rule as it was written
            except (SchemaError, RecursionError) as error:
                raise SchemaError(f"the rule {keys['then']!r}: {error}") from None
        self.whole = RuleSet(form, slots, [each.rule for each in translations])
        self._facts = {name for each in translations for name in each.facts}
        self._ruled = {slot for each in translations for slot in each.slots}
        self._totalled = {slot for each in translations for slot in each.totalled}

        is_multiplied = any(each.multiplies_a_total for each in translations)
        self._most_totals = MOST_MULTIPLIED_TOTALS if is_multiplied else MOST_TOTALS
        totals = [each for each in translations if each.totalled & each.equated and each.always_holds]
        self._in_totals = {slot for each in totals for slot in each.equated}
        self._summed_lists = {slot.within for each in totals for slot in each.totalled}

        # The rules that have no sum over a list, but say something of the items that are summed.
        lists = {slot.within for slot in self._totalled}
        local = [each for each in translations if not each.totalled and lists & {slot.within for slot in each.slots}]
        local_slots = self._totalled.union(*(each.slots for each in local))
        self._local = RuleSet(form, local_slots or slots, [each.rule for each in local])
        self._cross_checked = {slot for each in local if each.always_holds for slot in each.equated} & self._totalled

    def checked_facts(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"`given` is a mapping of facts by name, not {type(given).__name__}")
        for name in sorted(self._facts - set(given or ())):
            raise InputError(f"a rule reads given.{name}, so pass it, as in given={{{name!r}: ...}}")
        return {name: as_fact(given[name]) for name in self._facts if given}

    def weigh(self, decoder: Decoder, draft: Draft, facts: Mapping[str, Any], competes: bool) -> Weighed:
        """If the draft `competes` with others, its mass is worked out too."""
        fault = ""
        for most in (MOST_CANDIDATES, *_FEWER):
            lists = {cell: self._shortlist(cell, most, draft.source is not None) for cell in draft.cells}
            try:
                return self._weighed(decoder, draft, facts, lists, competes)
            except JointwiseError as error:
                fault = str(error)
        # The fields that no rule reads still stand.
        lists = {cell: {} if cell.slot in self._ruled else shortlist for cell, shortlist in lists.items()}
        best = {cell: max(shortlist, key=shortlist.__getitem__, default=None) for cell, shortlist in lists.items()}
        return Weighed(draft, {}, best, lists, -math.inf, fault)

    def _shortlist(self, cell: DraftCell, most: int, has_source: bool) -> dict[str, float]:
        """The likeliest candidates, with room for something else."""
        slot, chances = cell.slot, cell.candidates.chances
        options = slot.options if isinstance(slot, ValueSlot) else {}
        if not options and cell.slot in self._ruled:
            most = min(most, MOST_NUMBERS)
        own = cell.said.label if cell.said else None
        least = 0 if options else _LEAST
        listed = [label for label in chances if label == own or chances[label] > least]
        kept = sorted(listed, key=lambda label: (label != own, -chances[label]))[:most]
        is_complete = bool(options) and len(kept) == len(options) + slot.nullable
        if_incomplete = OTHER_WITH_SOURCE if has_source and len(kept) > 1 else OTHER
        other = _FLOOR if is_complete else if_incomplete
        scale = (1 - other) / max(sum(chances[label] for label in kept), 1 - other)
        return {label: max(chances[label] * scale, _FLOOR / 2) for label in kept}

    def _discount_borne_out(self, draft: Draft, facts: Mapping[str, Any], lists: Shortlists) -> None:
        """Make something else less likely in a term of a sum that its own item bears out, as a line does its amount.

        Something else lifts every rule that reads the field. But while the rest of the item has its likeliest values,
        the field can only have the listed one that those give. A wrong total would otherwise be blamed on each amount.
        """
        checked = [cell for cell in lists if cell.slot in self._cross_checked]
        if not checked:
            return
        likeliest = {cell: dict.fromkeys(_best_label(lists[cell]), 1 - OTHER) for cell in self._local.cells_of(draft)}
        result = self._local.decoder.decode([self._local.record(draft, facts, likeliest)])
        holding: dict[str, float] = defaultdict(lambda: 1.0)  # by item, the probability of the rest that bears it out
        for cell, label in _by_cell(list(likeliest), result.labels, 0):
            if label is None:
                holding[cell.item] = 0.0
            elif cell.slot not in self._cross_checked:
                holding[cell.item] *= lists[cell][label]
        for cell in checked:
            lists[cell] = _with_less_other(lists[cell], max(1 - holding[cell.item], _IF_BORNE_OUT))

    def _weighed(
        self,
        decoder: Decoder,
        draft: Draft,
        facts: Mapping[str, Any],
        lists: Shortlists,
        competes: bool,
    ) -> Weighed:
        log_mass = math.log(draft.weight) + self._narrow_totals(draft, facts, lists)
        self._discount_borne_out(draft, facts, lists)
        record = self.whole.record(draft, facts, lists)
        result = decoder.decode([record], probability=competes)
        if result.status[0] == "infeasible":
            raise InputError("the rules have no valid answer, whatever the fields are")
        best = _labels(draft, result, 0)
        if competes:
            # An answer's probability is its own mass over that of all valid answers. Only unfitted masses compare.
            plain = result if decoder is self.whole.decoder else self.whole.decoder.decode([record], probability=True)
            for cell, label in _labels(draft, plain, 0).items():
                log_mass += math.log(_other(lists[cell]) if label is None else lists[cell][label])
            log_mass -= math.log(max(plain.probability[0], 1e-300))
            log_mass += math.log(_IF_EXPLAINED) * draft.explained_by(best)
        marginals = _marginals(decoder, record, lists)
        self._add_doubt_of_lengths(best, marginals, competes)
        return Weighed(draft, record, best, marginals, log_mass)

    def _add_doubt_of_lengths(
        self, best: Mapping[DraftCell, str | None], marginals: Shortlists, competes: bool
    ) -> None:
        """An item is only right if its list goes on as far.

        A sum that comes out right bears out the list's length, and an item's own equation bears out that it is there.
        """
        sums_hold = all(label is not None for cell, label in best.items() if cell.slot in self._in_totals)
        borne_out = self._summed_lists if sums_hold else set()
        checked_items = {cell.item for cell in best if cell.slot in self._cross_checked}
        checked_items -= {cell.item for cell, label in best.items() if label is None}
        for cell in best:
            if cell.slot in borne_out:
                marginals[cell] = _with_less_other(marginals[cell], _IF_BORNE_OUT)
            if cell.reach < 1 and not competes:  # else the other drafts stand for that doubt
                is_borne_out = cell.slot.within in borne_out or cell.item in checked_items
                doubt = (1 - cell.reach) * (_IF_BORNE_OUT if is_borne_out else 1)
                share = cell.reach / (cell.reach + doubt)
                marginals[cell] = {label: share * chance for label, chance in marginals[cell].items()}

    def _narrow_totals(self, draft: Draft, facts: Mapping[str, Any], lists: Shortlists) -> float:
        """Keep a long sum to few enough combinations, and return the log of the mass that this leaves.

        The candidates that stay are the likeliest under the other rules. The rest become something else.
        """
        by_list: dict[str, list[DraftCell]] = defaultdict(list)
        for cell in (each for each in draft.cells if each.slot in self._totalled and lists[each]):
            by_list[cell.item.rpartition("[")[0]].append(cell)
        too_wide = [
            cells for cells in by_list.values() if math.prod(len(lists[each]) for each in cells) > self._most_totals
        ]
        if not too_wide:
            return 0.0
        local = {cell: lists[cell] for cell in self._local.cells_of(draft)}
        marginals = _marginals(self._local.decoder, self._local.record(draft, facts, local), local)
        log_mass = 0.0
        for cell, kept in (
            each for cells in too_wide for each in _likeliest(cells, marginals, self._most_totals).items()
        ):
            # Something else gains in proportion to the probability that the dropped ones had under those rules.
            unkept = 1 - sum(marginals[cell][label] for label in kept)
            other = _other(lists[cell]) * max(unkept / _other(marginals[cell]), 1)
            total = other + sum(lists[cell][label] for label in kept)
            lists[cell] = {label: chance / total for label, chance in lists[cell].items() if label in kept}
            log_mass += math.log(total)
        return log_mass


def ranked(decoder: Decoder, weighed: Weighed, k: int) -> list[Answer]:
    """The k best answers of a draft."""
    (result,) = decoder.top_k([weighed.record], k, probability=True)
    return [Answer(_labels(weighed.draft, result, row), float(each)) for row, each in enumerate(result.probability)]


def _best_label(chances: Mapping[str, float]) -> list[str]:
    """As a list, which is empty if there are no labels."""
    return heapq.nlargest(1, chances, key=chances.__getitem__)


def _with_less_other(chances: Mapping[str, float], share: float) -> dict[str, float]:
    total = sum(chances.values()) + share * _other(chances)
    return {label: chance / total for label, chance in chances.items()}


def _other(chances: Mapping[str, float]) -> float:
    return max(1 - sum(chances.values()), _FLOOR / 2)


def _likeliest(cells: Sequence[DraftCell], marginals: Shortlists, most: int) -> dict[DraftCell, list[str]]:
    """Each cell's best label, and as many of all the others as keep their combinations to the `most`."""
    kept = {cell: _best_label(marginals[cell]) for cell in cells}
    others = [(cell, label) for cell in cells for label in marginals[cell] if label not in kept[cell]]
    combinations = 1.0
    for cell, label in sorted(others, key=lambda pair: -marginals[pair[0]][pair[1]]):
        growth = 1 + 1 / len(kept[cell])
        if combinations * growth <= most:
            combinations *= growth
            kept[cell].append(label)
    return kept


def _by_cell(cells: Sequence[DraftCell], by_decision: Mapping[str, Any], row: int) -> Iterator[tuple[DraftCell, Any]]:
    used: dict[str, int] = defaultdict(int)
    for cell in cells:
        name = cell.slot.decision
        values = by_decision[name][row]
        yield cell, values[used[name]] if cell.slot.within else values
        used[name] += 1


def _labels(draft: Draft, result: Result, row: int) -> dict[DraftCell, str | None]:
    return dict(_by_cell(draft.cells, result.labels, row))


def _marginals(
    decoder: Decoder, record: Mapping[str, Any], lists: Mapping[DraftCell, Mapping[str, float]]
) -> Shortlists:
    by_cell = _by_cell(list(lists), decoder.marginals([record]), 0)
    marginals = {cell: dict(zip(lists[cell], row.tolist(), strict=False)) for cell, row in by_cell}
    if any(math.isnan(chance) for chances in marginals.values() for chance in chances.values()):
        raise InputError("the rules leave its fields with no probabilities")
    return marginals
