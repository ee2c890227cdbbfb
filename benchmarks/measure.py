"""Timing, and the rows of the report."""

import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Value = TypeVar("Value")

SHARED = Path(__file__).resolve().parents[2] / "shared"


class Row(NamedTuple):
    case: str
    ours: str
    peer: str
    figure: str
    target: str
    met: bool | None


def timed(run: Callable[[], Value], repeats: int = 5, collects: bool = True) -> tuple[float, Value]:
    """The shortest wall time of several runs, and the last result. If it `collects`, garbage goes before each."""
    best = float("inf")
    for _ in range(repeats):
        if collects:
            gc.collect()
        start = time.perf_counter()
        result = run()
        best = min(best, time.perf_counter() - start)
    return best, result


def in_turns(*runs: Callable[[], Any], repeats: int = 5, collects: bool = True) -> list[tuple[float, Any]]:
    """As `timed` for each. They take turns, so that noise strikes them alike."""
    turns = [[timed(run, 1, collects) for run in runs] for _ in range(repeats)]
    return [min(each, key=lambda turn: turn[0]) for each in zip(*turns, strict=True)]


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def faster(case: str, ours: float, peer: str, theirs: float, at_least: float | None) -> Row:
    ratio = theirs / ours
    figure = (
        f"{ratio:,.0f}x faster"
        if ratio >= 100
        else f"{ratio:.1f}x faster"
        if ratio >= 1
        else f"{1 / ratio:.1f}x slower"
    )
    target, met = ("", None) if at_least is None else (f"at least {at_least:,}x", ratio >= at_least)
    return Row(case, duration(ours), f"{peer}, {duration(theirs)}", figure, target, met)


def costs(case: str, ours: float, peer: str, theirs: float, at_most: float) -> Row:
    ratio = ours / theirs
    return Row(
        case,
        duration(ours),
        f"{peer}, {duration(theirs)}",
        f"{ratio:.1f}x its time",
        f"at most {at_most}x",
        ratio <= at_most,
    )


def with_one_more(decoder: Any, stricter: Any, scores: dict, **extras: object) -> Row:
    """What a further rule costs that the best answers keep anyway."""
    (time, plain), (more, strict) = in_turns(*(partial(each.decode, scores, **extras) for each in (decoder, stricter)))
    agree(plain.objective, strict.objective)
    return costs("the same, with one more rule that holds", more, "without it", time, 2)


def agree(ours: ArrayLike, theirs: ArrayLike, tolerance: float = 1e-5) -> None:
    """Stop unless the objectives are the same: a time means nothing for a different answer."""
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def synthetic(
    rng: np.random.Generator, shape: tuple[int, ...], favoured: np.ndarray | None = None, boost: float = 0
) -> np.ndarray:
    """Softmax of Gaussian logits (deviation 2) in float32, with `boost` added to the favoured labels."""
    logits = 2 * rng.standard_normal(shape, np.float32)
    if favoured is not None:
        np.put_along_axis(logits, favoured[..., None], np.take_along_axis(logits, favoured[..., None], -1) + boost, -1)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-1, keepdims=True)
    return logits


def log(probabilities: ArrayLike) -> np.ndarray:
    return np.log(np.maximum(np.asarray(probabilities, np.float64), 1e-12))
