"""What people really send to a chain of 9 tags: one sentence at a time, mixed lengths, and facts that differ."""

import time
from collections.abc import Iterator

import numba
import numpy as np
import torch
from measure import Row, agree, costs, faster, in_turns, synthetic, timed
from torchcrf import CRF

import jointwise as jw
from jointwise.torch import JointLayer

KINDS = ["PER", "ORG", "LOC", "MISC"]
TAGS = ["O", *(f"{role}-{kind}" for kind in KINDS for role in "BI")]
SPELLINGS = {
    "`bio`": ["bio(tag)"],
    "plain rules": [
        jw.Rule(
            for_=["t in token", f"k in {KINDS}"],
            if_='tag[t] == "I-" + k',
            then='tag[t - 1] in ("B-" + k, "I-" + k)',
            missing="fail",
        )
    ],
}
TRANSITIONS = np.random.default_rng(0).standard_normal((9, 9), np.float32)
START = np.array([-np.inf if tag[0] == "I" else 0 for tag in TAGS], np.float32)
MASKED = np.where([[b[0] == "I" and a[2:] != b[2:] for b in TAGS] for a in TAGS], -np.inf, TRANSITIONS).astype(
    np.float32
)


def chain(rules: list) -> jw.Schema:
    return jw.Schema(
        decisions={"tag": jw.Decision(labels=TAGS, over=["token"], input="scores")},
        factors={"transition": jw.Factor(for_="t in token", between="tag[t], tag[t + 1]")},
        rules=rules,
    )


@numba.njit
def viterbi(emissions: np.ndarray, transitions: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
    steps, tags = emissions.shape
    back, best, new = np.empty((steps, tags), np.int32), emissions[0] + start, np.empty(tags, np.float32)
    for step in range(1, steps):
        for after in range(tags):
            top, choice = np.float32(-np.inf), 0
            for before in range(tags):
                score = best[before] + transitions[before, after]
                if score > top:
                    top, choice = score, before
            new[after], back[step, after] = top + emissions[step, after], choice
        best, new = new, best
    path = np.empty(steps, np.int32)
    path[-1] = best.argmax()
    for step in range(steps - 1, 0, -1):
        path[step - 1] = back[step, path[step]]
    return path, best.max()


@numba.njit
def viterbi_of_all(emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray, start: np.ndarray) -> tuple:
    paths, objectives = np.full(emissions.shape[:2], -1, np.int32), np.empty(len(lengths))
    for row, length in enumerate(lengths):
        paths[row, :length], objectives[row] = viterbi(emissions[row, :length], transitions, start)
    return paths, objectives


def decoding(spelling: str, schema: jw.Schema) -> Iterator[Row]:
    rng, decoder = np.random.default_rng(0), jw.Decoder(schema, threads=1)
    lengths, emissions = rng.integers(5, 51, 2000), rng.standard_normal((2000, 50, 9), np.float32)

    def decode(decoder: jw.Decoder, scores: np.ndarray, lengths: np.ndarray | None = None) -> jw.Result:
        by_axis = None if lengths is None else {"token": lengths}
        result = decoder.decode({"tag": scores, "transition": TRANSITIONS}, lengths=by_axis)
        assert result.codes
        return result

    sentences = [own[:length] for own, length in zip(emissions, lengths, strict=True)]
    batches = [own[None] for own in sentences]
    ours = theirs = 0.0
    for first in range(0, 2000, 100):  # in short turns, or only the peer's would fit into a quiet moment
        some = slice(first, first + 100)
        (own_time, results), (their_time, paths) = in_turns(
            lambda some=some: [decode(decoder, each) for each in batches[some]],
            lambda some=some: [viterbi(each, MASKED, START) for each in sentences[some]],
            repeats=15,
            collects=False,
        )
        agree([result.objective[0] for result in results], [best for _, best in paths])
        ours += own_time
        theirs += their_time
    yield costs(f"{spelling}: one sentence a call", ours / 2000, "Numba Viterbi", theirs / 2000, 6)

    ours, result = timed(lambda: decode(decoder, emissions, lengths), 15)
    theirs, (_, objectives) = timed(lambda: viterbi_of_all(emissions, lengths, MASKED, START), 15)
    agree(result.objective, objectives)
    yield faster(f"{spelling}: 2,000 sentences in one call", ours, "Numba Viterbi", theirs, 1)

    mixed, _ = timed(lambda: [decode(decoder, emissions[:64], lengths[:64]) for _ in range(100)])
    whole, _ = timed(lambda: [decode(decoder, emissions[:64]) for _ in range(100)])
    yield costs(f"{spelling}: 64 sentences of mixed lengths", mixed / 100, "at full length", whole / 100, 1.5)

    requests, passes = [rng.standard_normal((1, n, 9), np.float32) for n in rng.permutation(500) + 5], []
    for _ in range(3):
        new, clock = jw.Decoder(schema, threads=1), [time.perf_counter()]
        for _ in range(2):
            for request in requests:
                decode(new, request)
            clock.append(time.perf_counter())
        passes.append(np.diff(clock))
    first, second = np.min(passes, axis=0)
    yield costs(f"{spelling}: a new decoder's 500 lengths", first, "a second pass", second, 5)


def other_calls(schema: jw.Schema) -> Iterator[Row]:
    """What else a server asks about one sentence of 20 tokens, against the plain call."""
    decoder, emissions = jw.Decoder(schema, threads=1), np.random.default_rng(0).standard_normal((1, 20, 9), np.float32)
    scores, pins = {"tag": emissions, "transition": TRANSITIONS}, {"tag": [["O", *[None] * 19]]}
    record = {"scores": {"tag": emissions[0].tolist(), "transition": TRANSITIONS.tolist()}}
    calls = {
        "the plain call": (lambda: decoder.decode(scores).codes, 1),
        "with pins": (lambda: decoder.decode(scores, pins=pins).codes, 3),
        "as a record": (lambda: decoder.decode([record]).codes, 3),
        "for its marginals": (lambda: decoder.marginals(scores), 3),
        "with its probability": (lambda: decoder.decode(scores, probability=True).probability, 3),
        "by `decide`": (lambda: decoder.decide(scores, 0.5).codes, 4),
    }
    runs = [lambda call=call: all(call() is not None for _ in range(200)) for call, _ in calls.values()]
    (plain, _), *others = in_turns(*runs, repeats=15)
    for (case, (_, most)), (seconds, _) in zip(list(calls.items())[1:], others, strict=True):
        yield costs(f"one sentence of 20 tokens, {case}", seconds / 200, "the plain call", plain / 200, most)


def training(spelling: str, schema: jw.Schema) -> Row:
    rng = np.random.default_rng(0)
    crf, layer = CRF(9, batch_first=True), JointLayer(schema, trainable=["transition"])
    with torch.no_grad():
        layer.factors["transition"].copy_(torch.from_numpy(TRANSITIONS))
        crf.transitions.copy_(torch.from_numpy(MASKED.clip(-1e4)))
        crf.start_transitions.copy_(torch.from_numpy(START.clip(-1e4)))
        crf.end_transitions.zero_()
    batches = []
    for _ in range(10):
        lengths = np.array([50, *rng.integers(5, 51, 63)])
        gold = viterbi_of_all(rng.standard_normal((64, 50, 9), np.float32), lengths, MASKED, START)[0]
        emissions = torch.from_numpy(rng.standard_normal((64, 50, 9), np.float32)).requires_grad_()
        batches.append((emissions, torch.from_numpy(gold).long(), torch.from_numpy(lengths)))

    def step(loss: torch.Tensor) -> float:
        loss.backward()
        return loss.item()

    (ours, losses), (theirs, same) = in_turns(
        lambda: [step(layer({"tag": x}, {"tag": y}, lengths={"token": n})) for x, y, n in batches],
        lambda: [step(-crf(x, y.clamp_min(0), y >= 0, "mean")) for x, y, _ in batches],
        repeats=15,
    )
    agree(losses, same, 1e-4)
    return faster(f"{spelling}: CRF loss and gradient, 64 of mixed lengths", ours / 10, "pytorch-crf", theirs / 10, 8)


def facts() -> Row:
    rng = np.random.default_rng(0)
    rule = jw.Rule(if_="given.size > 0.5", then='tag != "O"')
    schema, scores = jw.Schema(decisions={"tag": jw.Decision(labels=TAGS)}, rules=[rule]), synthetic(rng, (5000, 9))

    def decode(sizes: np.ndarray) -> np.ndarray:
        return jw.Decoder(schema, threads=1).decode({"tag": scores}, given={"size": sizes}).objective

    sizes = rng.random(5000)
    (distinct, ours), (two, theirs) = timed(lambda: decode(sizes)), timed(lambda: decode(sizes.round()))
    agree(ours, theirs)
    return costs("5,000 rows with `given.size > 0.5`, all distinct", distinct, "two sizes", two, 2)


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    for spelling, rules in SPELLINGS.items():
        yield from decoding(spelling, chain(rules))
        yield training(spelling, chain(rules))
    yield from other_calls(chain(SPELLINGS["`bio`"]))
    yield facts()
