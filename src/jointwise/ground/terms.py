"""What a rule or a factor reads when it names a term of a multi-label hierarchy, which may have no score."""

from ..schema.language.typed import label_text
from ..schema.language.vocabulary import DecisionSpec
from .formula import YES, Formula, Is, junction
from .frame import Frame, Missing, UnknownLabel
from .hierarchy import scored_below


def scored_term(frame: Frame, spec: DecisionSpec, name: object) -> Is:
    if (label := _label(spec, name)) not in frame.codes(spec.name):
        raise Missing(spec.name, [label])
    return Is(frame.variable(spec, [label]), YES)


def any_term(frame: Frame, spec: DecisionSpec, name: object) -> Formula:
    """One that has no score is never missing: it is yes if one below it is."""
    try:
        return scored_term(frame, spec, name)
    except Missing:
        if (key := (spec.name, "unscored")) not in frame.memo:
            frame.memo[key] = scored_below(frame.layouts[spec.name])
        below = frame.memo[key].get(spec.codes[_label(spec, name)], ())
        return junction([Is(variable, YES) for variable in below], conjunction=False)


def _label(spec: DecisionSpec, name: object) -> str:
    (label,) = spec.spelt([label_text(name)])
    if label not in spec.codes:
        raise UnknownLabel(spec.unknown(label))
    return label
