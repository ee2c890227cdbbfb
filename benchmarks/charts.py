"""Bracketings and projective trees, against CKY and Eisner's algorithm in Numba."""

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
from measure import Row, agree, costs, in_turns

import jointwise as jw


@numba.njit(cache=False)
def cky(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [example, first word, last word, label], where label 0 is no bracket: the objectives and the labels."""
    examples, words, _, labels = scores.shape
    objectives, codes = np.zeros(examples), np.zeros((examples, words, words), np.int32)
    best, split, label = (
        np.zeros((words, words)),
        np.zeros((words, words), np.int32),
        np.zeros((words, words), np.int32),
    )
    for example in range(examples):
        for width in range(words):
            for i in range(words - width):
                j, top = i + width, 0.0 if width == 0 else -np.inf
                for k in range(i, j):
                    if best[i, k] + best[k + 1, j] > top:
                        top, split[i, j] = best[i, k] + best[k + 1, j], k
                chosen = 0
                for each in range(1, labels):
                    if scores[example, i, j, each] > scores[example, i, j, chosen]:
                        chosen = each
                objectives[example] += scores[example, i, j, 0]
                best[i, j], label[i, j] = top + scores[example, i, j, chosen] - scores[example, i, j, 0], chosen
        objectives[example] += best[0, words - 1]
        waiting = [(0, words - 1)]
        while waiting:
            i, j = waiting.pop()
            codes[example, i, j] = label[i, j]
            if i < j:
                waiting += [(i, np.int64(split[i, j])), (split[i, j] + 1, j)]
    return objectives, codes


@numba.njit(cache=False)
def eisner(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [example, word, head], where a root is its own head: the objectives and the heads, with any roots."""
    examples, nodes = len(scores), scores.shape[1] + 1
    objectives, heads = np.zeros(examples), np.zeros((examples, nodes - 1), np.int32)
    value, split = np.zeros((4, nodes, nodes)), np.zeros((4, nodes, nodes), np.int32)  # open and closed, left and right
    for example in range(examples):
        for width in range(1, nodes):
            for i in range(nodes - width):
                j, top, best = i + width, -np.inf, i
                for k in range(i, j):
                    if value[3, i, k] + value[2, k + 1, j] > top:
                        top, best = value[3, i, k] + value[2, k + 1, j], k
                value[0, i, j] = top + scores[example, i - 1, j - 1] if i else -np.inf
                value[1, i, j] = top + scores[example, j - 1, (i or j) - 1]
                split[0, i, j] = split[1, i, j] = best
                top = -np.inf
                for k in range(i, j):
                    if value[2, i, k] + value[0, k, j] > top:
                        top, best = value[2, i, k] + value[0, k, j], k
                value[2, i, j], split[2, i, j], top = top, best, -np.inf
                for k in range(i + 1, j + 1):
                    if value[1, i, k] + value[3, k, j] > top:
                        top, best = value[1, i, k] + value[3, k, j], k
                value[3, i, j], split[3, i, j] = top, best
        objectives[example], waiting = value[3, 0, nodes - 1], [(3, 0, nodes - 1)]
        while waiting:
            kind, i, j = waiting.pop()
            k = np.int64(split[kind, i, j])
            if i < j and kind < 2:
                heads[example, (j if kind else i) - 1] = ((i or j) if kind else j) - 1
                waiting += [(3, i, k), (2, k + 1, j)]
            elif i < j:
                waiting += [(2, i, k), (0, k, j)] if kind == 2 else [(1, i, k), (3, k, j)]
    return objectives, heads


def brackets(examples: int, words: int, labels: int) -> Row:
    scores = np.random.default_rng(0).normal(size=(examples, words, words, labels))
    scores *= np.triu(np.ones((words, words)))[..., None]
    rule = "no_crossing((x[i, j] != 0, i, j + 1) for i in word for j in word if i <= j)"
    decision = jw.Decision(labels=range(labels), over=["word", "word"], input="scores")
    decoder = jw.Decoder(jw.Schema(decisions={"x": decision}, rules=[rule]), threads=1)
    (time, result), (theirs, (objectives, _)) = in_turns(partial(decoder.decode, {"x": scores}), partial(cky, scores))
    agree(result.objective, objectives)
    return costs(f"{examples} bracketings of {words} words, {labels} labels", time, "a Numba CKY", theirs, 1.5)


def projective(examples: int, words: int) -> Row:
    scores = np.random.default_rng(0).normal(size=(examples, words, words))
    rule = 'dependency_tree((x[d] == h for h in word for d in word), roots="any", projective=True)'
    decision = jw.Decision(labels=range(words), over=["word"], input="scores")
    decoder = jw.Decoder(jw.Schema(decisions={"x": decision}, rules=[rule]), threads=1)
    (time, result), (theirs, (objectives, _)) = in_turns(
        partial(decoder.decode, {"x": scores}), partial(eisner, scores)
    )
    agree(result.objective, objectives)
    return costs(f"{examples} projective trees of {words} words", time, "a Numba Eisner", theirs, 1.5)


def rows() -> Iterator[Row]:
    yield brackets(64, 30, 2)
    yield brackets(64, 30, 8)
    yield brackets(8, 300, 2)
    yield projective(64, 30)
    yield projective(8, 300)
