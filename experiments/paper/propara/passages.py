"""Word an entity's questions and its paragraph as inputs for the encoder."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .grids import Entity

ACTION_OPTIONS = "(a) Create (b) Move (c) Destroy (d) Exist (e) Prior (f) Post"
WORD = re.compile(r"[^\W_]+")


class Question(NamedTuple):
    kind: Literal["action", "location"]
    step: int
    """The sentence, from 1. Step 0 asks for the location before the process."""


@dataclass(frozen=True)
class Passage:
    """One input of the encoder, and the questions that the decoder answers from it."""

    preamble: str
    sentences: tuple[str, ...]
    """Sentences whose distance from a question's step the decoder is told."""
    questions: tuple[Question, ...]


def questions_about(entity: Entity) -> tuple[Question, ...]:
    steps = range(len(entity.sentences) + 1)
    return (*(Question("action", step) for step in steps[1:]), *(Question("location", step) for step in steps))


def one_for_the_entity(entity: Entity) -> list[Passage]:
    """One encoding serves all the questions, about fifteen of them, so it cannot name a step."""
    marked = [_mark_mentions(sentence, entity) for sentence in entity.sentences]
    mentions = [at for at, sentence in enumerate(entity.sentences) if marked[at] != sentence]
    sentences = tuple(f"{_place_among(mentions, at)} {sentence}" for at, sentence in enumerate(marked))
    return [Passage(f"Where is {' or '.join(entity.names)} located?", sentences, questions_about(entity))]


def one_for_each_question(entity: Entity) -> list[Passage]:
    """The wording of the paper's appendix A.4."""
    name = " or ".join(entity.names)
    story = " ".join(f"Sent {step}: {sentence}" for step, sentence in enumerate(entity.sentences, 1))
    wording = {
        "action": lambda step: f"What is the status of entity {name} in sent {step}? {ACTION_OPTIONS}",
        "location": lambda step: f"Where is {name} located in sent {step}?",
    }
    return [Passage(f"{wording[asked.kind](asked.step)} {story}", (), (asked,)) for asked in questions_about(entity)]


ENCODINGS = {"entity": one_for_the_entity, "question": one_for_each_question}


def singular(word: str) -> str:
    """A rough singular: ProPara's locations are lemmas, and its entities' names differ from the text in number."""
    for plural, ending in (("ies", "y"), ("(?<=ch|sh|ss)es", ""), ("(?<![isu])s", "")):
        if len(word) > 3 and re.search(f"{plural}$", word):
            return re.sub(f"{plural}$", ending, word)
    return word


def lemmas(text: str) -> list[str]:
    return [singular(word) for word in WORD.findall(text.lower())]


def _mark_mentions(sentence: str, entity: Entity) -> str:
    """Star each word of a mention. A name that the paragraph never spells out is known by its last word."""
    paragraph = lemmas(" ".join(entity.sentences))
    names = [words if _places(words, paragraph) else words[-1:] for words in map(lemmas, entity.names)]
    starred = {place for name in names for place in _places(name, lemmas(sentence))}
    places = iter(range(len(sentence)))
    return WORD.sub(lambda word: f"* {word[0]}" if next(places) in starred else word[0], sentence)


def _places(name: list[str], words: list[str]) -> list[int]:
    starts = (start for start in range(len(words)) if words[start : start + len(name)] == name)
    return [start + offset for start in starts for offset in range(len(name))]


def _place_among(mentions: list[int], at: int) -> str:
    """One word for where a sentence stands among those that mention the entity."""
    if not mentions:
        return "never"
    if at in mentions:
        return "first" if at == mentions[0] else "last" if at == mentions[-1] else "again"
    return "before" if at < mentions[0] else "after" if at > mentions[-1] else "between"
