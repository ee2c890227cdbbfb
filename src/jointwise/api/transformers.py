"""Entity tagging with a Hugging Face model."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from os import PathLike
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from ..base.arrays import Floats, Ints
from ..base.errors import InputError, listing, unknown
from ..decoding.spans import tags_of
from ..decoding.words import SAMPLES, beginnings, first_tokens, labelled_tokens, without_initials_dots
from ..schema.fields import Decision, Rule
from ..schema.language.structures import SCHEMES, scheme_of, split_tag, unreadable
from .decoder import Decoder
from .schema import Schema
from .stored import current, versioned

Texts = Sequence[str | Sequence[str]]

_NO_LIMIT = 10**6  # a tokenizer that does not know its model's length gives more than this
_SAMPLE_WORDS, _WORDS_A_SAMPLE = 512, 16  # of a model's vocabulary, on which it is tried if sentences do not tell


class _SplitText(NamedTuple):
    """This is one text, cut into tokens and words."""

    text: str
    tokens: list[int]
    firsts: Ints  # [word]: the token that has its tag
    bounds: Ints  # [word, (start, end)], in characters
    given: Ints  # [word]: its place among the words that the user gave, if they did


class EntityTagger:
    """A tagger finds the entities that Hugging Face's pipeline would, but well formed and within your rules.

    Each word is tagged by its first subword, so none is ever split. A text that is too long for the model is scored in
    overlapping windows, and decoded as one sequence.

    model: a name, a folder, or a loaded token classifier on any device.
    tokenizer: by default, the model's own.
    rules: any more rules, on `tag[i]` for `i in word`. The fact `given.words` has the words' text.
    scheme: "bio", "iob1" or "bioes". By default it is told from the model's labels, and from the tags that the model
        gives a few fixed samples.
    weights: a file from `tagger.decoder.save_weights`.
    batch_size: how many windows the model scores at once.
    """

    _scheme_is_a_guess = False

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        rules: Sequence[Rule | str] = (),
        *,
        scheme: Literal["bio", "iob1", "bioes"] | None = None,
        weights: str | PathLike[str] | None = None,
        batch_size: int = 16,
    ) -> None:
        if isinstance(model, str | PathLike):
            model = AutoModelForTokenClassification.from_pretrained(model)
        if tokenizer is None and not model.name_or_path:
            raise InputError("the model was not loaded by name, so pass its `tokenizer` too")
        if tokenizer is None or isinstance(tokenizer, str | PathLike):
            tokenizer = AutoTokenizer.from_pretrained(tokenizer or model.name_or_path)
        if not tokenizer.is_fast:
            raise InputError("the tokenizer must be a fast one, as only those give the offsets of their tokens")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InputError(f"batch_size must be a whole number from 1 up, not {batch_size!r}")
        self.model, self.tokenizer, self.batch_size = model, tokenizer, batch_size
        labels = [label for _, label in sorted(model.config.id2label.items())]
        never = unreadable(labels)
        if scheme is not None and scheme not in SCHEMES:
            raise InputError(unknown("scheme", scheme, SCHEMES))
        by_labels = _scheme_of_labels(labels)
        chosen = scheme or (by_labels if by_labels == "bioes" else self._scheme_of_samples(labels, by_labels))
        well_formed = Rule(name="well formed", then=f"{chosen}(tag{f', except_for={never}' * bool(never)})")
        schema = Schema(
            decisions={"tag": Decision(labels=labels, over=["word"], input="logits")},
            rules=[well_formed, *([rules] if isinstance(rules, str | Rule) else rules)],
        )
        self.decoder = Decoder(schema, weights=weights)

    @property
    def scheme(self) -> str:
        """The scheme by which the model's tags are read: "bio", "iob1" or "bioes"."""
        return tags_of(self.decoder.schema._model, "tag").scheme

    def _scheme_of_samples(self, labels: Sequence[str], by_labels: str) -> str:
        """How the model begins entities: in some sentences or, if it finds few there, among the words that it knows."""
        if not any(label.startswith("B") for label in labels):
            return by_labels
        logits = self._scored(SAMPLES)[1]
        if not beginnings(labels, logits).are_enough:
            logits += self._scored(self._known_words())[1]
        shown = beginnings(labels, logits).scheme
        self._scheme_is_a_guess = shown is None and by_labels == "bio"
        return shown or by_labels

    def _known_words(self) -> list[list[str]]:
        """Lists of words from all over the vocabulary, with a full stop after each so that no two entities touch."""
        tokens = sorted(set(self.tokenizer.get_vocab().values()) - set(self.tokenizer.all_special_ids))
        spread = tokens[:: max(len(tokens) // _SAMPLE_WORDS, 1)]
        texts = (self.tokenizer.decode([token]).strip().removeprefix("##") for token in spread)
        words = [word for text in texts if text for word in (text, ".")]
        return [words[first : first + _WORDS_A_SAMPLE] for first in range(0, len(words), _WORDS_A_SAMPLE)]

    def __call__(self, texts: str | Texts) -> list[Any]:
        """For a text, its entities; for a list of texts, a list of those.

        An entity has `entity_group`, `word`, `start`, `end` and `score`: the probability, through the rules, of just
        that span with that type. A text may be a list of words, whose offsets then count a space between each two.
        """
        if isinstance(texts, str):
            entities: list[Any] = self([texts])[0]
            return entities
        read, logits = self._scored(texts)
        found: list[Any] = [[] for _ in read]
        # Padding would let one long text multiply the size of many short ones.
        by_size = defaultdict(list)
        for at, text_logits in enumerate(logits):
            by_size[len(text_logits).bit_length() // 3].append(at)
        for members in by_size.values():
            scores, extras = self._padded([read[at] for at in members], [logits[at] for at in members])
            result = self.decoder.decode(scores, **extras)
            for at, status, spans in zip(members, result.status, result.spans("tag"), strict=True):
                if status == "infeasible":
                    raise InputError(f"text {at}: no tags keep all the rules; give the rule at fault a `penalty`")
                text, bounds = read[at].text, read[at].bounds.tolist()
                for first, after, kind, chance in spans:
                    start, end = bounds[first][0], bounds[after - 1][1]
                    found[at].append(
                        {"entity_group": kind, "score": chance, "word": text[start:end], "start": start, "end": end}
                    )
        return found

    def fit(self, texts: Texts, gold: Sequence[Sequence[Any]]) -> Self:
        """Learn a scale and a bias for each tag on dev data, by span F1. The model itself does not change.

        gold: for each text, its entities with `entity_group`, `start` and `end`; or for a list of words, their tags.
        """
        self.decoder.fit(self._records(texts, gold), metric="span_f1")
        return self

    def evaluate(self, texts: Texts, gold: Sequence[Sequence[Any]]) -> dict[str, Any]:
        """The figures of `Decoder.evaluate`, with `span_f1` among them. `gold` is as for `fit`."""
        return self.decoder.evaluate(self._records(texts, gold), none="O")

    def _scored(self, texts: Texts) -> tuple[list[_SplitText], list[Floats]]:
        """The texts, and their logits [word, tag]."""
        if isinstance(texts, str | Mapping) or not isinstance(texts, Iterable):
            raise InputError("`texts` must be a list")
        read = list(self._read(list(texts)))
        probe = self.tokenizer("a", return_special_tokens_mask=True)
        inner = np.flatnonzero(np.logical_not(probe["special_tokens_mask"]))
        before = probe["input_ids"][: inner[0]]
        after = probe["input_ids"][inner[-1] + 1 :]
        room = self._longest() - len(before) - len(after)
        windows = [(at, *window) for at, text in enumerate(read) for window in _windows(len(text.tokens), room)]
        windows.sort(key=lambda window: -min(len(read[window[0]].tokens), room))
        logits = [np.zeros((len(text.firsts), self.model.config.num_labels), np.float32) for text in read]
        for first in range(0, len(windows), self.batch_size):
            batch = windows[first : first + self.batch_size]
            scores = self._forward(
                [[*before, *read[at].tokens[start : start + room], *after] for at, start, _ in batch]
            )
            for (at, start, token_range), rows in zip(batch, scores, strict=True):
                words = slice(*np.searchsorted(read[at].firsts, token_range))
                logits[at][words] = rows[read[at].firsts[words] - start + len(before)]
        if self._scheme_is_a_guess:
            self._require_bio(logits)
        return read, logits

    def _require_bio(self, logits: Sequence[Floats]) -> None:
        labels = self.decoder.schema.labels("tag")
        for at, text_logits in enumerate(logits):
            if beginnings(labels, [text_logits]).scheme == "iob1":
                raise InputError(
                    f"text {at}: the model begins its entities with I, which BIO would lose; make the tagger with "
                    'scheme="iob1" if it is meant to, or else with scheme="bio"'
                )

    def _longest(self) -> int:
        """The most tokens that the model takes at once. Some spend two positions on their padding."""
        positions = getattr(self.model.config, "max_position_embeddings", 514)
        stated = self.tokenizer.model_max_length
        if positions is None or positions <= 0:  # the model has no limit of its own
            return int(stated if 0 < stated < _NO_LIMIT else _NO_LIMIT)
        return int(min(stated, positions) if 0 < stated < _NO_LIMIT else positions - 2)

    def _forward(self, rows: Sequence[list[int]]) -> Floats:
        tokens = np.full((len(rows), max(map(len, rows))), self.tokenizer.pad_token_id or 0)
        mask = np.arange(tokens.shape[1]) < np.array([len(row) for row in rows])[:, None]
        tokens[mask] = np.concatenate(rows)
        inputs = {"input_ids": tokens, "attention_mask": mask.astype(int)}
        was_training = self.model.training
        try:
            with torch.inference_mode():
                model = self.model.eval() if was_training else self.model
                output = model(**{name: torch.as_tensor(array, device=model.device) for name, array in inputs.items()})
        finally:
            if was_training:
                self.model.train()
        logits: Floats = output.logits.float().cpu().numpy()
        return logits

    def _read(self, texts: list[Any]) -> Iterator[_SplitText]:
        for at, text in enumerate(texts):
            is_words = isinstance(text, list | tuple | np.ndarray) and all(isinstance(word, str) for word in text)
            if not (is_words or isinstance(text, str)):
                raise InputError(f"text {at} must be a string or a list of words, not {text!r:.80}")
        joined = [text if isinstance(text, str) else " ".join(text) for text in texts]
        if not joined:
            return
        encoded = self.tokenizer(joined, add_special_tokens=False, truncation=False, verbose=False)
        for given, text, encoding in zip(texts, joined, encoded.encodings, strict=True):
            offsets = np.array(encoding.offsets, int).reshape(-1, 2)
            # Some tokenizers count the space before a word as part of it, or give it a token of its own.
            marks = np.flatnonzero([not character.isspace() for character in text] + [True])
            offsets[:, 0] = marks[np.searchsorted(marks, offsets[:, 0])]
            kept = np.flatnonzero(offsets[:, 0] < offsets[:, 1])
            starts = offsets[kept, 0]
            if isinstance(given, str):
                words = np.array(encoding.word_ids, int)[kept]
                is_first = first_tokens(text, offsets[kept], words)
            else:
                words = np.searchsorted(np.cumsum([len(word) + 1 for word in given]), starts, "right")
                is_first = np.diff(words, prepend=-1) != 0
            bounds = np.column_stack([starts[is_first], offsets[kept, 1][np.roll(is_first, -1)]])
            bounds = without_initials_dots(text, bounds) if isinstance(given, str) else bounds
            firsts = labelled_tokens(kept[is_first], encoding.tokens, encoding.word_ids)
            yield _SplitText(text, encoding.ids, firsts, bounds, words[is_first])

    def _facts(self, text: _SplitText) -> dict[str, list[str]]:
        wanted = "words" in self.decoder.schema._model.facts
        return {"words": [text.text[start:end] for start, end in text.bounds.tolist()]} if wanted else {}

    def _padded(self, texts: Sequence[_SplitText], logits: Sequence[Floats]) -> tuple[dict[str, Any], dict[str, Any]]:
        lengths = np.array([len(text_logits) for text_logits in logits])
        scores = np.zeros((len(logits), lengths.max(), logits[0].shape[1]), np.float32)
        scores[np.arange(scores.shape[1]) < lengths[:, None]] = np.concatenate(logits)
        facts = list(map(self._facts, texts))
        return {"tag": scores}, {"lengths": {"word": lengths}, "given": {n: [f[n] for f in facts] for n in facts[0]}}

    def _records(self, texts: Texts, gold: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
        if not (_is_list(texts) and _is_list(gold) and len(texts) == len(gold)):
            raise InputError("give a list of texts, and the gold of each")
        records = []
        for at, (given, text_gold, text, logits) in enumerate(zip(texts, gold, *self._scored(texts), strict=True)):
            try:
                if not _is_list(text_gold):
                    raise InputError(f"it must be a list of entities or of tags, not {text_gold!r:.80}")
                if not any(isinstance(entry, str) for entry in text_gold):
                    tags = self._tags(text, text_gold)
                elif isinstance(given, str) or len(given) != len(text_gold):
                    raise InputError("tags go with a list of words, one for each")
                else:
                    tags = [text_gold[word] for word in text.given.tolist()]
                if self.scheme == "iob1":
                    tags = self._as_iob1(tags)
            except InputError as error:
                raise InputError(f"the gold for text {at}: {error}") from None
            records.append({"scores": {"tag": logits}, "gold": {"tag": tags}, "given": self._facts(text)})
        return records

    def _spellings(self) -> dict[tuple[str, str], str]:
        """The model's labels by role and type."""
        labels = self.decoder.schema.labels("tag")
        never = unreadable(labels)
        return {split_tag("bioes", label): label for label in labels if label not in never}

    def _as_iob1(self, tags: Sequence[Any]) -> list[Any]:
        """Gold in BIO or IOB1, with B only where it parts two entities of one type, and the model has it."""
        spelt, converted, open_type = self._spellings(), [], None
        for tag in tags:
            is_tag = isinstance(tag, str) and not unreadable([tag])
            role, kind = split_tag("bioes", tag) if is_tag else ("O", "")
            keeps_b = kind == open_type and ("B", kind) in spelt
            converted.append(spelt.get(("I", kind), tag) if role == "B" and not keeps_b else tag)
            open_type = None if role == "O" else kind
        return converted

    def _tags(self, text: _SplitText, entities: Sequence[Any]) -> list[str]:
        scheme, spelt = self.scheme, self._spellings()
        if scheme == "iob1":  # entities are written as BIO, which `_as_iob1` then converts
            spelt = {("B", kind): f"B-{kind}" for role, kind in spelt if role == "I"} | spelt
        tags = ["O"] * len(text.firsts)
        for entity in entities:
            if not isinstance(entity, Mapping) or not entity.keys() >= {"entity_group", "start", "end"}:
                raise InputError(f"an entity has `entity_group`, `start` and `end`, unlike {entity!r:.80}")
            if not all(isinstance(entity[key], Real) for key in ("start", "end")):
                raise InputError(f"`start` and `end` are numbers of characters, unlike those of {entity!r:.80}")
            words = np.flatnonzero((text.bounds[:, 0] < entity["end"]) & (text.bounds[:, 1] > entity["start"]))
            if not len(words) or any(tags[word] != "O" for word in words):
                raise InputError(f"the entity at {entity['start']} covers no word, or shares one with another")
            roles = ["B", *"I" * (len(words) - 1)]
            if scheme == "bioes":
                roles[-1] = "E" if len(words) > 1 else "S"
            for word, role in zip(words, roles, strict=True):
                if (role, entity["entity_group"]) not in spelt:
                    raise InputError(f"the model has no tag {role}-{entity['entity_group']}")
                tags[word] = spelt[role, entity["entity_group"]]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return versioned(attributes=vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current(state, "EntityTagger")["attributes"])


def _scheme_of_labels(labels: Sequence[str]) -> str:
    """The scheme that a model's labels suggest. It is an error if they are no tags, or if O is spelt otherwise."""
    never = unreadable(labels)
    tags = [label for label in labels if label not in never]
    ordinary = [label for label in never if not label.startswith(("[", "<"))]  # unlike [PAD] or <s>
    if tags and ordinary and "O" not in tags:
        raise InputError(
            f"the model has no tag O for a word outside every entity, so each word would be one; if one of "
            f"{listing(ordinary)} means that, call it O in config.id2label"
        )
    scheme = scheme_of(tags)
    if not scheme:
        raise InputError(f"the model's labels, {listing(labels)}, are not tags such as B-PER; set config.id2label")
    begun, inside = ({tag[2:] for tag in tags if tag[0] == letter} for letter in "BI")
    return "iob1" if scheme == "bio" and begun < inside else scheme  # a type with no B can only begin with I


def _is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | Mapping)


def _windows(tokens: int, room: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each window's start, and the tokens that take their scores from it: those that it shows the most context of."""
    starts = [*range(0, tokens - room, max(room * 3 // 4, 1)), max(tokens - room, 0)] if tokens else []
    cuts = [0, *((start + room + later) // 2 for start, later in pairwise(starts)), tokens]
    for at, start in enumerate(starts):
        yield start, (cuts[at], cuts[at + 1])
