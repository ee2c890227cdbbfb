"""Have a small language model fill in support tickets, and mend its replies by a taxonomy and the order of dates.

The model, of 135 million parameters, is downloaded from Hugging Face on first use and runs on the CPU.
"""

import json
from datetime import date
from typing import Literal

import torch
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from jointwise.pydantic import Extractor

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOPICS = [("billing", "refund"), ("billing", "invoice"), ("shipping", "late"), ("shipping", "damaged")]


class Ticket(BaseModel):
    team: Literal["billing", "shipping"]
    topic: Literal["refund", "invoice", "late", "damaged"]
    ordered: date
    written: date


extractor = Extractor(Ticket, rules=[f"(team, topic) in {TOPICS}", "ordered <= written"])

SHOWN = [
    ("I want a refund.", "billing", "refund", "2026-05-02", "2026-05-09"),
    ("My parcel is late.", "shipping", "late", "2025-11-14", "2025-12-01"),
    ("The box came damaged.", "shipping", "damaged", "2026-07-21", "2026-07-26"),
    ("Please send the invoice.", "billing", "invoice", "2026-01-08", "2026-04-11"),
]
PROMPT = ""
for text, team, topic, ordered, written in SHOWN:
    ticket = json.dumps({"team": team, "topic": topic, "ordered": ordered, "written": written})
    PROMPT += f"Message: {text} Ordered {ordered}, written {written}.\nTicket: {ticket}\n\n"

tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def reply_to(text):
    """The reply's tokens with five alternatives each, as an API gives them."""
    prompt = tokenizer(f"{PROMPT}Message: {text}\nTicket:", return_tensors="pt")
    options = {"max_new_tokens": 60, "stop_strings": "}", "tokenizer": tokenizer, "do_sample": False}
    output = model.generate(**prompt, **options, output_logits=True, return_dict_in_generate=True)
    tokens = []
    for logits in output.logits:
        logprobs, ids = logits[0].log_softmax(0).topk(5)
        top = [{"token": tokenizer.decode(i), "logprob": float(p)} for i, p in zip(ids, logprobs, strict=True)]
        tokens.append({**top[0], "top_logprobs": top})
    return tokens


for message in (
    "The vase arrived damaged. Ordered 2026-03-03, written 2026-03-17.",
    "I would like a refund, please. Ordered 2026-10-05, written 2026-10-07.",
    "Written 2026-02-02. My parcel, ordered 2026-01-12, is late.",
):
    found = extractor.extract(reply_to(message), source=message)
    print(*found.fields.values())
    print("  changed:", {path: str(said) for path, said in found.changed.items()}, "review:", sorted(found.review))

# Output:
# shipping damaged 2026-03-03 2026-03-17
#   changed: {} review: ['ordered', 'team', 'topic']
# billing refund 2026-10-05 2026-10-07
#   changed: {'team': 'shipping'} review: ['team', 'topic', 'written']
# shipping late 2026-02-02 2026-02-02
#   changed: {} review: ['ordered', 'team', 'topic', 'written']
