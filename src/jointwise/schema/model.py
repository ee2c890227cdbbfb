"""A whole schema, checked and resolved: what every later layer reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..base.errors import SchemaError, unknown
from ..base.names import in_id_order, respelt
from .axes import Axes
from .document import (
    Located,
    as_part,
    choice,
    distinct_names,
    known_keys,
    least_other,
    line_of,
    listed,
    mapping,
    place,
    text,
    within,
)
from .fields import Decision, Factor, Hierarchy, Rule
from .hierarchy import HierarchySpec, expand
from .language.syntax import shorten
from .language.vocabulary import UNSCORED, DecisionSpec, Table, Vocabulary
from .rules import AcrossRule, FactorParser, FactorSpec, RuleSpec, parse_across, parse_rule
from .sources import INPUTS, TOKENS, with_input, with_models
from .tables import Sources, load_table

VERSION = "1"
_KEYS = ("version", "decisions", "hierarchy", "axes", "tables", "rules", "factors")
# Names that the rule language and every table already use.
_RESERVED = ("given", "id")
_OTHER_OF_CANDIDATES = 0.01  # a model that is sure among its candidates can still have missed the truth


@dataclass(frozen=True, eq=False)
class Model:
    """A model is a whole schema, checked and resolved."""

    decisions: dict[str, DecisionSpec]
    axes: Axes
    tables: dict[str, Table]
    hierarchy: HierarchySpec | None
    rules: tuple[RuleSpec, ...]
    factors: dict[str, FactorSpec]
    files: tuple[Path, ...]  # everything that was read to build it
    across: tuple[AcrossRule, ...] = ()  # apart from `rules`, which are those of one example

    @property
    def parts(self) -> list[RuleSpec | FactorSpec]:
        return [*self.rules, *self.factors.values()]

    @cached_property
    def scored(self) -> dict[str, DecisionSpec]:
        """The decisions that have a model, and so take scores."""
        return {name: spec for name, spec in self.decisions.items() if spec.input != UNSCORED}

    @cached_property
    def sources(self) -> dict[str, DecisionSpec]:
        """What the caller's scores go by: each of those decisions, or in its place each of its several models."""
        return {source.name: source for spec in self.scored.values() for source in spec.sources}

    @cached_property
    def panels(self) -> dict[str, DecisionSpec]:
        """The decisions that have several models, or votes. Readers put their numbers together."""
        return {name: spec for name, spec in self.decisions.items() if spec.models or spec.votes}

    @cached_property
    def terms(self) -> DecisionSpec | None:
        """The decision of a multi-label hierarchy."""
        return next((spec for spec in self.decisions.values() if spec.terms), None)

    @cached_property
    def argmax_misleads(self) -> bool:
        """Whether some decision's own label is not simply its best score."""
        specs = self.decisions.values()
        return any(spec.models or spec.siblings or (spec.nodes and spec.input == UNSCORED) for spec in specs)

    @cached_property
    def without_model(self) -> set[str]:
        """Those with `input: none`. A hierarchy's level with no scores has the label that lower levels give it."""
        return {name for name, spec in self.decisions.items() if spec.input == UNSCORED and not spec.nodes}

    @cached_property
    def always_open(self) -> frozenset[str]:
        """The decisions whose cells may be *something else*, whatever the form of their scores."""
        specs = self.decisions.values()
        return frozenset(spec.name for spec in specs if spec.other or (spec.per_cell and spec.other is not None))

    @cached_property
    def facts(self) -> list[str]:
        """The names in `given` that some rule or factor reads."""
        return sorted({fact for part in self.parts for fact in part.usage.facts})

    @cached_property
    def across_facts(self) -> list[str]:
        """Those that rules across rows read, or group by."""
        return sorted({fact for rule in self.across for fact in (*rule.by, *rule.spec.usage.facts)})


def build_model(document: object, sources: Sources, path: Path | None) -> Model:
    """Check a schema given as the keys of the file format. Typed parts may stand in for their mappings."""
    try:
        return _build(known_keys(document, "a schema", _KEYS), sources, path)
    except SchemaError as error:
        raise SchemaError(f"{place(path, getattr(error, 'line', 0))}{error}") from None


def _build(keys: Mapping[str, Any], sources: Sources, path: Path | None) -> Model:
    if "version" not in keys and path:
        raise SchemaError(f"the schema needs `version: {VERSION}`")
    version = keys.get("version", VERSION)
    if str(version).removesuffix(".0") != VERSION:
        raise Located(f"this release reads schema version {VERSION}, not {version}", line_of(version))
    tables = {}
    for name, source in mapping(keys.get("tables"), "`tables`").items():
        with within(f"table {str(name)!r}", name):
            tables[str(name)] = load_table(source, sources)

    specs: list[DecisionSpec] = []
    hierarchy = None
    for key, value in keys.items():  # decisions keep the order of the file
        if key == "hierarchy":
            with within("hierarchy", value):
                levels, hierarchy = expand(as_part(Hierarchy, value), tables, sources)
            specs += levels
        elif key == "decisions":
            for name, entry in mapping(value, "`decisions`").items():
                with within(f"decision {str(name)!r}", name):
                    specs.append(_decision(text(name, "its name"), as_part(Decision, entry), tables))
    if not specs:
        raise SchemaError("the schema needs `decisions` or a `hierarchy`")
    axes = Axes((axis for spec in specs for axis in spec.axes), mapping(keys.get("axes"), "`axes`"))
    _check_unscored(specs, axes)
    factor_entries = mapping(keys.get("factors"), "`factors`")
    decision_names = [spec.name for spec in specs]
    _check_names({"a decision": decision_names, "an axis": axes.names, "a table": tables})
    model_names = [source.name for spec in specs for source in spec.models]
    _check_names({"a decision": decision_names, "a factor": map(str, factor_entries), "a model": model_names})

    vocabulary = Vocabulary(dict(zip(decision_names, specs, strict=True)), axes.names, tables)
    factors, parser = {}, FactorParser(vocabulary, path)
    for name, entry in factor_entries.items():
        with within(f"factor {str(name)!r}", name):
            factors[str(name)] = parser.parse(str(name), as_part(Factor, entry))
    rules, across = _rules(listed(keys.get("rules"), "`rules`"), vocabulary, path)
    return Model(dict(vocabulary.decisions), axes, tables, hierarchy, rules, factors, tuple(sources.files), across)


def _decision(name: str, decision: Decision, tables: Mapping[str, Table]) -> DecisionSpec:
    over = [decision.over] if isinstance(decision.over, str) else listed(decision.over, "`over`")
    per_cell = isinstance(decision.labels, str) and decision.labels == "per-cell"
    spec = DecisionSpec(
        name,
        _labels(decision.labels, tables),
        tuple(text(axis, "an axis") for axis in over),
        choice(decision.kind, "kind", ("one-of", "multi-label")) == "multi-label",
        tokens=choice(decision.tokens, "tokens", TOKENS),
        per_cell=per_cell,
        other=least_other(decision.other, _OTHER_OF_CANDIDATES if per_cell else 0.0),
    )
    spec = with_input(spec, choice(decision.input, "input", (*INPUTS, UNSCORED)))
    if spec.other and (spec.multi_label or spec.input == UNSCORED):
        raise SchemaError("`other` is for a one-of decision that has a model")
    if spec.per_cell and spec.multi_label:
        raise SchemaError("per-cell labels are for a one-of decision; with per-example, a cell may leave some unscored")
    if spec.input == UNSCORED and spec.labels is None:
        raise SchemaError("with `input: none` there are no scores to bring labels, so list them")
    if spec.input == UNSCORED and decision.models is not None:
        raise SchemaError("`input: none` says that there is no model, so it cannot go with `models`")
    return with_models(spec, decision.models)


def _check_unscored(specs: list[DecisionSpec], axes: Axes) -> None:
    if not any(spec.input != UNSCORED for spec in specs):
        raise SchemaError("every decision has `input: none`, but it is scores that make the examples")
    sized = {None, *(axes.base(axis) for spec in specs if spec.input != UNSCORED for axis in spec.axes)}
    for name, axis in ((spec.name, axis) for spec in specs for axis in spec.axes if axes.base(axis) not in sized):
        raise SchemaError(f"no scores give a size to the axis {axis!r} of {name}; fix it or tie it under `axes`")


def _labels(source: object, tables: Mapping[str, Table]) -> tuple[str, ...] | None:
    if isinstance(source, str):
        if source not in ("per-example", "per-cell"):
            raise Located(
                "`labels` is a list in brackets, {column: table.column}, per-example or per-cell", line_of(source)
            )
        return None
    if isinstance(source, Mapping):
        source = in_id_order(source) or source
    if isinstance(source, Mapping):
        reference = known_keys(source, "`labels`", ("column",)).get("column", "")
        table, _, column = text(reference, "`column`").partition(".")
        if table not in tables:
            raise Located(unknown("table", table, tables), line_of(reference))
        (column,) = respelt([column], tables[table].columns)
        if column not in tables[table].columns:
            raise Located(unknown(f"{table} column", column, tables[table].columns), line_of(reference))
        labels = tuple(dict.fromkeys(row[column] for row in tables[table].rows if row[column]))
    else:
        labels = distinct_names(source, "`labels`")
    if not labels:
        raise SchemaError("it has no labels")
    return labels


def _check_names(names_by_role: Mapping[str, Iterable[str]]) -> None:
    roles: dict[str, str] = {}
    for role, names in names_by_role.items():
        for name in names:
            if name in (_RESERVED if role == "a decision" else ("given",)):
                raise SchemaError(f"{role} cannot be called {name!r}: the name is reserved")
            if name in roles:
                raise SchemaError(f"{name!r} names both {roles[name]} and {role}")
            roles[name] = role


def _rules(
    entries: list[Any], vocabulary: Vocabulary, path: Path | None
) -> tuple[tuple[RuleSpec, ...], tuple[AcrossRule, ...]]:
    rules, across = [], []
    for number, entry in enumerate(entries, 1):
        named = entry.get("name") if isinstance(entry, Mapping) else getattr(entry, "name", None)
        with within(f"rule {str(named)!r}" if named else f"rule {number}", entry):
            rule = as_part(Rule, {"then": entry} if isinstance(entry, str) else entry)
            wording = f"if {rule.if_} then {rule.then}" if rule.if_ is not None else str(rule.then)
            name = shorten(" ".join(wording.split())) if rule.name is None else text(rule.name, "`name`")
            if rule.across is None:
                rules.append(parse_rule(name, rule, vocabulary, path))
            else:
                across.append(parse_across(name, rule, vocabulary, path))
    return tuple(rules), tuple(across)
