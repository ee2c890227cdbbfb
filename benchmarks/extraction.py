"""Invoices from a language model's replies: how many come out right, how precise the sure fields are, and how fast."""

import gzip
import json
import math
import random
import re
import statistics
from collections.abc import Callable, Iterator
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from measure import SHARED, Row, duration, timed
from pydantic import BaseModel

from jointwise.pydantic import Extractor

SUBS = {"travel": ("hotel", "car"), "office": ("software", "furniture"), "food": ("catering", "coffee")}
RULES = [
    f"(category, sub) in {[(category, sub) for category in SUBS for sub in SUBS[category]]}",
    "start <= end",
    "all(line.qty * line.price == line.amount for line in items)",
    "sum(line.amount for line in items) + (fee or 0) == total",
]


class Line(BaseModel):
    qty: int
    price: Decimal
    amount: Decimal


class Invoice(BaseModel):
    category: Literal["travel", "office", "food"]
    sub: Literal["hotel", "car", "software", "furniture", "catering", "coffee"]
    paid: bool
    start: date
    end: date
    items: list[Line]
    fee: Decimal | None
    total: Decimal


def money(fields: dict[str, Any]) -> dict[str, Any]:
    return {path: value for path, value in fields.items() if path.startswith(("items[", "fee", "total"))}


def judged(
    case: str, rules: list[str], invoices: list[dict], reply_of: Callable, with_source: bool
) -> tuple[Row, tuple]:
    """With the invoices whose money fields are all right, the fields kept at 0.9, and their precision."""
    extractor, plain = Extractor(Invoice, rules), Extractor(Invoice)
    right, kept = 0, []
    for invoice in invoices:
        found = extractor.extract(reply_of(invoice), invoice["text"] if with_source else None)
        ours, gold = money(found.fields), money(plain.extract(invoice["gold"]).fields)
        right += ours == gold
        kept += [(path, value) in gold.items() for path, value in ours.items() if path not in found.review]
    precision = statistics.mean(kept)
    figures = f"{right} of {len(invoices)} right; {len(kept)} fields at 0.9, {precision:.1%} precise"
    return Row(f"invoices, {case}", figures, "", "", "", None), (right, len(kept), precision)


def accuracy(invoices: list[dict]) -> Iterator[Row]:
    def large(invoice: dict) -> Any:
        return invoice["large"]

    yield judged("no rules", [], invoices, large, False)[0]
    row, (right, kept, precision) = judged("tokens alone", RULES, invoices, large, False)
    yield row._replace(
        target="10 right; 170 fields, 88% precise", met=right >= 10 and kept >= 170 and precision >= 0.88
    )
    row, (right, _, _) = judged("with the source", RULES, invoices, large, True)
    yield row._replace(target="29 right", met=right >= 29)
    others: dict[str, Callable] = {
        "the text with no tokens": lambda each: each["large"]["choices"][0]["message"]["content"],
        "with two samples": lambda each: [each["large"], each["sampled"]],
        "with two samples and the small model": lambda each: {
            "a": [each["large"], each["sampled"]],
            "b": each["small"],
        },
    }
    for case, reply_of in others.items():
        yield judged(case, RULES, invoices, reply_of, False)[0]
        yield judged(f"{case}, and the source", RULES, invoices, reply_of, True)[0]


def latency(invoices: list[dict], with_source: bool) -> Row:
    """Each pass has a new extractor, so that no invoice finds its own plan in a cache."""
    passes = []
    for _ in range(3):
        extract = Extractor(Invoice, RULES).extract
        calls = [partial(extract, each["large"], each["text"] if with_source else None) for each in invoices]
        passes.append([timed(call, 1)[0] for call in calls])
    median = statistics.median(map(min, *passes))
    case = "an invoice, median, " + ("with the source" if with_source else "tokens alone")
    return Row(case, duration(median), "", "", "20 ms", median <= 0.02)


def long_invoice(gold: dict, lines: int, errors: int) -> tuple[list[dict], str, Invoice]:
    """A made-up reply with a token a digit, in which some fields are wrong; its source; and the right object."""
    rng, items = random.Random(0), []
    for _ in range(lines):
        qty, price = rng.randint(1, 9), Decimal(rng.randint(100, 90_000)) / 100
        items.append({"qty": qty, "price": price, "amount": qty * price})
    right = gold | {"items": items, "fee": None, "total": sum(item["amount"] for item in items)}
    source = [f"No. {rng.randint(1000, 9999)}: {i['qty']} x ${i['price']:,.2f} = ${i['amount']:,.2f}" for i in items]
    said = [dict(item) for item in items]
    for item in rng.sample(said, errors):
        item[rng.choice(list(item))] += rng.randint(1, 30)
    text = re.sub(r'"([\d.]+)"', r"\1", json.dumps(right | {"items": said}, default=str))

    tokens = []
    for token in re.findall(r"\d|[a-z]+|[^\da-z]+", text):
        doubt = 0.3 * rng.random() ** 8 + 1e-6 if token.isdigit() else 1e-4
        others = rng.sample([digit for digit in "0123456789" if digit != token], 4)
        chances = {token: 1 - doubt} | {other: doubt / 2**at for at, other in enumerate(others, 1)}
        top = [{"token": each, "logprob": math.log(chance)} for each, chance in chances.items()]
        tokens.append(top[0] | {"top_logprobs": top})
    return tokens, "\n".join([*source, f"Total ${right['total']:,.2f}"]), Invoice(**right)


def rows() -> Iterator[Row]:
    with gzip.open(SHARED / "data/invoices/invoices.jsonl.gz") as lines:
        invoices = list(map(json.loads, lines))
    yield from accuracy(invoices)
    yield from (latency(invoices, with_source) for with_source in (False, True))
    reply, source, right = long_invoice(invoices[0]["gold"], lines=50, errors=4)
    seconds, found = timed(lambda: Extractor(Invoice, RULES).extract(reply, source), 3)
    outcome = "all mended" if found.value == right else "not all mended"
    case = "a made-up invoice of 50 lines with 4 errors, with the source"
    yield Row(case, f"{duration(seconds)}, {outcome}", "", "", "under a second", seconds < 1)
