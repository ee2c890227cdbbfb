"""Find an entity's candidate locations, and give probabilities for its decisions. Gold never reaches this module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .grids import NOWHERE, UNKNOWN, Entity
from .passages import ENCODINGS, Question, lemmas
from .reader import SPOKEN, Encoding, Reader, Tokens

Asked = tuple[int, Question]
"""A question, and the place of the passage that it is asked of."""

LONGEST_ANSWER = 8  # tokens


@torch.no_grad()
def score(reader: Reader, entity: Entity, encoding_name: str, words: int) -> dict[str, Any]:
    """The `labels` and `scores` of a record. Candidates are the model's answers and its likeliest words of the text."""
    passages = ENCODINGS[encoding_name](entity)
    encoding = reader.encode(passages)
    actions, states = (
        [(row, asked) for row, passage in enumerate(passages) for asked in passage.questions if asked.kind == kind]
        for kind in ("action", "location")
    )
    openings = reader.decode(encoding, [(row, question, ()) for row, question in actions + states])
    first_tokens = reader.token_scores(openings[len(actions) :])

    best_anywhere = first_tokens.amax(0)
    vocabulary = sorted(set(lemmas(" ".join(entity.sentences))))
    from_text = sorted(vocabulary, key=lambda word: -float(best_anywhere[reader.spell(word)[0]]))[:words]
    named = {*from_text, *_named_answers(reader, encoding, states, first_tokens)}
    candidates = [NOWHERE, UNKNOWN, *sorted(named - {"", *SPOKEN, *SPOKEN.values()})]
    return {
        "labels": {"location": candidates},
        "scores": {
            "action": reader.action_scores(openings[: len(actions)]).exp().tolist(),
            "location": _likelihoods(reader, encoding, states, candidates).softmax(-1).tolist(),
        },
    }


def _named_answers(reader: Reader, encoding: Encoding, states: Sequence[Asked], first_tokens: Tensor) -> list[str]:
    """Each state's greedy answer among those that name a place, which the rules may need where it has none."""
    unnamed = torch.tensor([reader.spell(NOWHERE)[0], reader.spell(UNKNOWN)[0], reader.end], device=first_tokens.device)
    answers: list[Tokens] = [(token,) for token in first_tokens.index_fill(1, unnamed, -torch.inf).argmax(1).tolist()]
    for _ in range(LONGEST_ANSWER - 1):
        unfinished = [at for at, answer in enumerate(answers) if answer[-1] != reader.end]
        if not unfinished:
            break
        scores = reader.token_scores(reader.decode(encoding, [(*states[at], answers[at]) for at in unfinished]))
        for at, token in zip(unfinished, scores.argmax(1).tolist(), strict=True):
            answers[at] += (token,)
    return [reader.text(answer) for answer in answers]


def _likelihoods(reader: Reader, encoding: Encoding, states: Sequence[Asked], candidates: Sequence[str]) -> Tensor:
    """The log probability of each whole answer, with its end, `[state, candidate]`."""
    answers = [reader.spell(candidate) for candidate in candidates]
    prefixes = sorted({answer[:length] for answer in answers for length in range(len(answer))})
    decoded = reader.decode(encoding, [(*state, prefix) for state in states for prefix in prefixes])
    scores = reader.token_scores(decoded).view(len(states), len(prefixes), -1)
    paths = [[prefixes.index(answer[:length]) for length in range(len(answer))] for answer in answers]
    return torch.stack([scores[:, path, list(answer)].sum(1) for path, answer in zip(paths, answers, strict=True)], 1)
