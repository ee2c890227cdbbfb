"""`auto` against the best forced engine, from a new decoder. It may take twice as long, and a second more."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from measure import Row, agree, duration, timed

import jointwise as jw

PATIENCE = 3  # seconds an example; an integer program that is stopped counts as if it had ended then


def scored(labels: object, *axes: str, **keys: str) -> jw.Decision:
    return jw.Decision(labels=labels, over=axes, input="scores", **keys)


def links(children: np.ndarray, parents: np.ndarray) -> dict:
    return {"tables": {"links": {"a": children.tolist(), "b": parents.tolist()}}}


def cases() -> Iterator[tuple[str, tuple[int, ...], jw.Decision, list, dict]]:
    rng, nodes = np.random.default_rng(0), np.arange(1, 3000)
    implies, terms = jw.Rule(for_="r in links", if_="x[r.a]", then="x[r.b]"), scored(range(3000), kind="multi-label")
    yield "implications in a tree", (2000, 3000), terms, [implies], links(nodes, nodes // 4)
    twice = np.tile(nodes, 2)
    yield (
        "implications in a ladder",
        (2000, 3000),
        terms,
        [implies],
        links(twice, np.r_[nodes - 1, (nodes - 2).clip(0)]),
    )
    yield "implications in a tangle", (20, 3000), terms, [implies], links(twice, rng.integers(twice))
    yield "all_different, 6", (100_000, 6, 6), scored(range(6), "n"), ["all_different(x)"], {}
    yield "all_different, 12", (1000, 12, 12), scored(range(12), "n"), ["all_different(x)"], {}
    busy = ["all_different(x)", jw.Rule(for_="i in n", then="x[i] != 0 or x[i + 1] == 1")]
    yield "all_different, 10, and a rule that binds", (3000, 10, 10), scored(range(10), "n"), busy, {}
    yield "at most 5 of 200", (10_000, 200), scored(range(200), kind="multi-label"), ["sum(x) <= 5"], {}
    window = ["in_every_window((x[i] == 1 for i in n), size=12, at_most=1)"]
    yield "one in any 12 of 300", (3000, 300, 2), scored([0, 1], "n"), window, {}
    tree = ["dependency_tree(x[d] == h for h in n for d in n)"]
    yield "a tree of 6", (2000, 6, 6), scored(range(6), "n"), tree, {}
    yield "a tree of 6, and a rule that binds", (2000, 6, 6), scored(range(6), "n"), [*tree, "x[1] != x[2]"], {}
    order = ["total_order(x[i, j] == 1 for i in n for j in range(i))"]
    yield "an order of 5", (3000, 5, 5, 2), scored([0, 1], "n", "n"), order, {}
    yield "an order of 20", (10, 20, 20, 2), scored([0, 1], "n", "n"), order, {}
    yield "2,000 cells like the first", (1, 2000, 5), scored(range(5), "n"), ["all(x[i] == x[0] for i in n)"], {}
    yield "all_different, 100", (10, 100, 100), scored(range(100), "n"), ["all_different(x)"], {}
    yield "a tree of 30", (100, 30, 30), scored(range(30), "n"), tree, {}
    spans = ["no_overlap((x[s, w] == 1, s, s + w + 1) for s in n for w in m)"]
    yield "400 spans", (500, 100, 4, 2), scored([0, 1], "n", "m"), spans, {}
    for least, frames in ((5, 200), (10, 200), (25, 500)):
        lasts = jw.Rule(for_=f"i in n, j in range(2, {least + 1})", if_="x[i] != x[i + 1]", then="x[i + j] == x[i + 1]")
        yield f"durations from {least} on {frames} frames", (1, frames, 4), scored(range(4), "n"), [lasts], {}
    days = np.datetime_as_string(np.datetime64("1950-01-01") + np.arange(36_525))
    dates = {"dates": dict(zip("abcdefgh", zip(*(day.replace("-", "") for day in days), strict=True), strict=True))}
    among = [f"({', '.join(f'x[{at}]' for at in range(8))}) in dates"]
    yield "8 digits among 36,525 dates", (1000, 8, 10), scored(range(10), "n"), among, {"tables": dates}
    yield "the Luhn check on 16 digits", (1000, 16, 10), scored(range(10), "n"), ["luhn(x)"], {}
    three, pairs = {"for_": "i in n, j in range(i), k in range(j)"}, scored([0, 1], "n", "n")
    equal = jw.Rule(**three, if_="x[i, j] == x[j, k]", then="x[i, k] == x[i, j]")
    yield "an order of 20, by equal labels", (10, 20, 20, 2), pairs, [equal], {}
    not_two = jw.Rule(**three, then="sum([x[i, j] == 1, x[j, k] == 1, x[i, k] == 1]) != 2")
    yield "a partition of 14, by sums", (10, 14, 14, 2), pairs, [not_two], {}
    ends = {"pairs": {"id": range(10_000), "left": rng.integers(2500, size=10_000)}, "records": {"id": range(2500)}}
    once = jw.Rule(for_="r in records", then="sum(x[p.id] for p in pairs if p.left == r.id) <= 1")
    matches = scored(range(10_000), kind="multi-label")
    yield "an equality filter over 10,000 pairs", (1, 10_000), matches, [once], {"tables": ends}


def rows() -> Iterator[Row]:
    for name, shape, decision, rules, keys in cases():
        schema = jw.Schema(decisions={"x": decision}, rules=rules, **keys)
        scores = np.random.default_rng(1).normal(size=shape)

        def decode(engine: str, share: int = 1, schema: jw.Schema = schema, scores: np.ndarray = scores) -> jw.Result:
            limit = PATIENCE if engine == "ilp" else None
            return jw.Decoder(schema, engine=engine, threads=1, time_limit=limit).decode({"x": scores[::share]})

        time, ours = timed(partial(decode, "auto"), 2)
        forced = {}
        with suppress(jw.TooLargeError):
            forced["compiled"], theirs = timed(partial(decode, "compiled"), 1)
            agree(ours.objective, theirs.objective)
        share = max(len(scores) // 10, 1)  # the integer program takes each example alone, so ten stand for all
        sample, theirs = timed(partial(decode, "ilp", share), 1)
        if set(theirs.status) == {"optimal"}:
            agree(ours.objective[::share], theirs.objective)
        forced["ilp, from a sample" if share > 1 else "ilp"] = sample * share
        peer, best = min(forced.items(), key=lambda each: each[1])
        figure, target = f"{time / best:.2g}x its time", "at most 2x, plus a second"
        yield Row(f"auto, {name}", duration(time), f"{peer}, {duration(best)}", figure, target, time <= 2 * best + 1)
