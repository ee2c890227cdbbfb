"""Pydantic models and made-up replies, for the tests of the extractor."""

import json
import math
import re
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel


class Line(BaseModel):
    qty: int
    price: Decimal
    amount: Decimal


class Invoice(BaseModel):
    start: date
    end: date
    items: list[Line]
    fee: Decimal | None
    total: Decimal


class Ticket(BaseModel):
    team: Literal["billing", "shipping"]
    urgent: bool


INVOICE_RULES = [
    "start <= end",
    "all(line.qty * line.price == line.amount for line in items)",
    "sum(line.amount for line in items) + (fee or 0) == total",
]


def invoice(lines=("2, 35, 70", "1, 9.5, 9.5"), fee="6", total="85.5", start="2026-03-03", end="2026-03-09"):
    """As JSON. Any value may hold the tokens that `tokens` reads."""
    items = ", ".join('{{"qty": {}, "price": {}, "amount": {}}}'.format(*line.split(", ")) for line in lines)
    return f'{{"start": "{start}", "end": "{end}", "items": [{items}], "fee": {fee}, "total": {total}}}'


def tokens(marked):
    """«7 0.6|9 0.3» is the token 7, with 9 as its alternative. The text between such tokens is sure."""
    steps = []
    for at, piece in enumerate(re.split("[«»]", marked)):
        pairs = [each.rsplit(" ", 1) for each in piece.split("|")] if at % 2 else [(piece, 1)]
        top = [
            {"token": text, "logprob": math.log(float(chance)), "bytes": list(text.encode())} for text, chance in pairs
        ]
        steps += [top[0] | {"top_logprobs": top}] if piece else []
    return steps


def chat(*marked):
    """OpenAI's chat completion as JSON, with a choice for each text."""
    choices = []
    for index, steps in enumerate(map(tokens, marked)):
        message = {"role": "assistant", "content": "".join(step["token"] for step in steps)}
        choices.append({"index": index, "finish_reason": "stop", "message": message, "logprobs": {"content": steps}})
    return {"id": "1", "created": 0, "model": "m", "object": "chat.completion", "choices": choices}


def parsed(text):
    return Invoice(**json.loads(text, parse_float=Decimal))
