"""The public extractor, and what it gives."""

import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ...base.errors import InputError, JointwiseWarning, SchemaError, TooLargeError, unknown
from ...decoding.weights_file import checked_share, checked_threshold
from ...schema.fields import Rule
from ..decoder import Decoder
from ..stored import current, versioned
from .choosing import choose
from .drafts import Draft, drafts_of
from .form import form_of
from .gold import Truth, gold_of, learn_shares, proved_threshold, risk_of, truth_of, with_shares
from .responses import Reply, ReplyReader
from .weighing import Weighed, Weigher

Model = TypeVar("Model", bound=BaseModel)

_RULE_KEYS = ("then", "if", "for", "where", "name", "penalty", "per")
_ROUNDING = 1e-10  # so that a field whose confidence is just the threshold is kept
_DISTINCT = 0.95  # of some replies, if they are not of a kind that repeats by chance
_SEEN = 0.2  # of the rows of a fit, which may be among those of a calibration by chance


@dataclass(frozen=True)
class Extraction(Generic[Model]):
    """This is what an extractor made of a reply. Its fields go by their paths, such as `items[0].price`.

    value: the most probable valid object, or None if some field could not be decided.
    fields: the typed value of each field. One that could not be decided is left out.
    confidence: the probability of each field's value under the rules, or 0 if it has none.
    changed: what the reply had said, wherever `fields` differs. Of several replies, it is the first that can be read.
    review: the paths that are undecided or under the threshold, the least sure first.
    """

    value: Model | None
    fields: dict[str, Any]
    confidence: dict[str, float]
    changed: dict[str, Any]
    review: list[str]


class _ReplyWithSource(NamedTuple):
    """This is one reply, with what came beside it."""

    reply: Any
    source: str | None
    given: Mapping[str, Any] | None


class _Fitted(NamedTuple):
    """All that `fit` sets, so that another thread sees the whole of it or none."""

    decoder: Decoder
    shares: dict[str, float]  # of the say, by model
    checksums: frozenset[int]  # of the replies that it was fitted on


class Extractor(Generic[Model]):
    """An extractor turns a language model's reply into a valid Pydantic object.

    It can be pickled, and shared between threads.

    model: the Pydantic model.
    rules: what must hold between its fields, each as text, as a Rule, or as a mapping with a rule's keys.
    threshold: the confidence under which a field goes to `review`.
    """

    def __init__(
        self, model: type[Model], rules: Iterable[str | Rule | Mapping[str, Any]] = (), *, threshold: float = 0.9
    ) -> None:
        self._model, self._form = model, form_of(model)
        self._rules = [_rule_keys(rule) for rule in ([rules] if isinstance(rules, str | Rule | Mapping) else rules)]
        self._reader = ReplyReader(model, self._form)
        self._weigher = Weigher(self._form, self._rules)
        self._fit = _Fitted(self._weigher.whole.decoder, {}, frozenset())
        self._is_calibrated = False
        self.threshold = threshold

    @property
    def model(self) -> type[Model]:
        return self._model

    @property
    def threshold(self) -> float:
        """The confidence under which a field goes to `review`. `calibrate` sets it, or you can."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = checked_threshold(value)
        self._is_calibrated = False

    def extract(
        self, reply: Any, source: str | None = None, *, given: Mapping[str, Any] | None = None
    ) -> Extraction[Model]:
        """The object that a reply most likely meant.

        reply: an API's response as its SDK's object or as JSON, plain text or a mapping; a list of samples; or a
            mapping by model of either.
        source: the text that the reply is about. Its numbers, dates and times become candidates.
        given: the facts that rules read as `given.name`.
        """
        return self._extraction(_ReplyWithSource(reply, source, given), "the reply")

    def extract_all(
        self,
        replies: Iterable[Any],
        sources: Iterable[str | None] | None = None,
        *,
        given: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> list[Extraction[Model]]:
        """`extract` for each reply. One that is past a limit has all its fields in `review`, and a warning names it."""
        found = []
        for number, example in enumerate(_examples(replies, sources, given)):
            try:
                found.append(self._extraction(example, f"reply {number}"))
            except TooLargeError as error:
                warnings.warn(f"reply {number} is left for review: {error}", JointwiseWarning, 2)
                found.append(self._extraction(example._replace(reply=None, source=None), f"reply {number}"))
            except InputError as error:
                raise InputError(f"reply {number}: {error}") from None
        return found

    def fit(
        self,
        replies: Iterable[Any],
        gold: Iterable[Model | Mapping[str, Any]],
        sources: Iterable[str | None] | None = None,
        *,
        given: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> Self:
        """Learn from the right objects how far each field's probabilities can be trusted, and return this extractor."""
        examples = _examples(replies, sources, given)
        truths = self._truths(examples, gold)
        read = [self._reader.read(example.reply) for example in examples]
        unfitted = _Fitted(self._weigher.whole.decoder, learn_shares(self._form, read, truths), frozenset())
        records = []
        for example, truth in zip(examples, truths, strict=True):
            usable = [(each, gold_of(each.draft, truth)) for each in self._weighed(example, unfitted)[1] if each.record]
            if usable:
                weighed, labels = min(usable, key=lambda pair: list(pair[1].values()).count(None))
                records.append({**weighed.record, "gold": self._weigher.whole.by_decision(labels)})
        if not any(read) or not records:
            raise InputError("fit needs replies that can be read, with their gold")
        decoder = self._weigher.whole.new_decoder().fit(records, metric="log_loss")
        self._fit = _Fitted(decoder, unfitted.shares, frozenset(map(_checksum, examples, read)))
        if self._is_calibrated:
            self._is_calibrated = False
            message = "the threshold was for the old weights, so its precision is not promised; calibrate again"
            warnings.warn(message, JointwiseWarning, 2)
        return self

    def calibrate(
        self,
        replies: Iterable[Any],
        gold: Iterable[Model | Mapping[str, Any]],
        sources: Iterable[str | None] | None = None,
        *,
        precision: float = 0.95,
        confidence: float = 0.9,
        given: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> Self:
        """Set `threshold` to the lowest that these replies prove, and return this extractor.

        With probability `confidence`, at least `precision` of the objects that have a field outside `review` then have
        no wrong field outside it, if they are drawn like these. The replies must not be those of `fit`.
        """
        precision = checked_share(precision, "the precision")
        confidence = checked_share(confidence, "the confidence")
        examples = _examples(replies, sources, given)
        fit = self._fit
        risks, checksums = [], set()
        for example, truth in zip(examples, self._truths(examples, gold), strict=True):
            read, drafts = self._weighed(example, fit)
            checksums.add(_checksum(example, read))
            risks.append(risk_of(choose(self._model, fit.decoder, drafts), truth))
        # Replies with few values, such as plain labels, repeat by chance.
        are_distinct = len(checksums) > _DISTINCT * len(examples)
        if are_distinct and len(checksums & fit.checksums) > _SEEN * len(fit.checksums):
            raise InputError("replies that fitted the weights cannot also prove a precision; calibrate on others")
        threshold = proved_threshold(risks, precision, confidence)
        self._threshold, self._is_calibrated = threshold, True
        return self

    def _truths(self, examples: Sequence[_ReplyWithSource], gold: Iterable[Any]) -> list[Truth]:
        truths = []
        for number, right in enumerate(_beside(examples, gold, "gold")):
            try:
                if not isinstance(right, self._model):
                    right = self._model.model_validate_json(right if isinstance(right, str) else to_json(right))
            except ValidationError as error:
                raise InputError(f"gold {number} is no valid {self._model.__name__}: {error}") from None
            truths.append(truth_of(self._form, right))
        return truths

    def _weighed(self, example: _ReplyWithSource, fit: _Fitted) -> tuple[list[Reply], list[Weighed]]:
        if not isinstance(example.source, str | None):
            raise InputError(f"a source is text, not {type(example.source).__name__}")
        facts = self._weigher.checked_facts(example.given)
        replies = with_shares(self._reader.read(example.reply), fit.shares)
        drafts = drafts_of(self._form, replies)
        for draft in drafts:
            draft.find_candidates(example.source)
        return replies, [self._weigher.weigh(fit.decoder, draft, facts, len(drafts) > 1) for draft in drafts]

    def _extraction(self, example: _ReplyWithSource, name: str) -> Extraction[Model]:
        fit, threshold = self._fit, self._threshold - _ROUNDING
        replies, drafts = self._weighed(example, fit)
        choice = choose(self._model, fit.decoder, drafts)
        if fault := choice.weighed.fault:
            warnings.warn(f"the fields of {name} that rules read are left for review: {fault}", JointwiseWarning, 3)

        fields, confidence, review = {}, {}, []
        for cell, label in choice.labels.items():
            if cell.is_filler:
                continue
            is_doubtful = label is None or choice.confidence[cell] < threshold
            is_a_field = choice.is_a_field(cell)
            if is_a_field:
                fields[cell.path] = cell.candidates.values[label or ""].typed
            if is_a_field or is_doubtful:
                confidence[cell.path] = choice.confidence[cell]
            if is_doubtful or (is_a_field and cell in choice.rejected):
                review.append(cell.path)
        review.sort(key=confidence.__getitem__)

        first = choice.weighed.draft
        if len(replies) > 1:
            first = Draft(self._form, replies[0], replies[:1], first.defaults)
        labels = {cell.path: label for cell, label in choice.labels.items() if not cell.is_filler}
        changed = {
            path: value
            for path, (label, value) in first.as_said().items()
            if label is None or label != labels.get(path)
        }
        assert choice.value is None or isinstance(choice.value, self._model)
        return Extraction(choice.value, fields, confidence, changed, review)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(
            model=self._model,
            rules=self._rules,
            threshold=self._threshold,
            is_calibrated=self._is_calibrated,
            decoder=None if self._fit.decoder is self._weigher.whole.decoder else self._fit.decoder,
            shares=self._fit.shares,
            checksums=sorted(self._fit.checksums),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current(state, "Extractor")
        Extractor.__init__(self, state["model"], state["rules"], threshold=state["threshold"])
        self._fit = _Fitted(state["decoder"] or self._fit.decoder, state["shares"], frozenset(state["checksums"]))
        self._is_calibrated = state["is_calibrated"]

    def __repr__(self) -> str:
        return f"Extractor({self._model.__name__}, {len(self._rules)} rules, threshold={self._threshold:g})"


def _rule_keys(rule: object) -> dict[str, Any]:
    keys = {"then": rule} if isinstance(rule, str) else rule
    if isinstance(rule, Rule):
        defaults = vars(Rule(then=""))
        keys = {key.removesuffix("_"): value for key, value in vars(rule).items() if value != defaults[key]}
    if not isinstance(keys, Mapping) or "then" not in keys:
        raise SchemaError(f"a rule is text, a Rule, or a mapping that has `then`, not {rule!r}")
    for key in keys.keys() - set(_RULE_KEYS):
        raise SchemaError(unknown("key of an extractor's rule", key, _RULE_KEYS))
    return {key: value for key, value in keys.items() if value is not None}


def _beside(replies: Sequence[Any], values: Iterable[Any] | None, name: str) -> list[Any]:
    if values is None:
        return [None] * len(replies)
    if isinstance(values, str | Mapping | BaseModel):
        raise InputError(f"`{name}` is a list with an entry for each reply, not one {type(values).__name__}")
    values = list(values)
    if len(values) != len(replies):
        raise InputError(f"there are {len(replies):,} replies, but `{name}` has {len(values):,}")
    return values


def _examples(
    replies: Iterable[Any], sources: Iterable[Any] | None, given: Iterable[Any] | None
) -> list[_ReplyWithSource]:
    if isinstance(replies, str | bytes | Mapping | BaseModel):
        raise InputError("`replies` is a list with an entry for each object; for one, use extract")
    listed = list(replies)
    return list(map(_ReplyWithSource, listed, _beside(listed, sources, "sources"), _beside(listed, given, "given")))


def _checksum(example: _ReplyWithSource, replies: Sequence[Reply]) -> int:
    said = [(reply.root, reply.tokens and reply.tokens.probabilities) for reply in replies]
    return zlib.crc32(repr((said, example.source)).encode(errors="replace"))
