"""Labels are read along the tokens of real tokenizers, and of a real small model. These skip with no model hub."""

import functools
import math

import pytest
import torch
from helpers import schema_of
from transformers import AutoModelForCausalLM, AutoTokenizer

import jointwise as jw

LABELS = [*map(str, range(1, 11)), "125", "refund", "refund_status", "New York", "naïve", "否", "N/A"]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def pretrained(kind, name):
    try:
        return kind.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


def marginals(labels, reply):
    decoder = jw.Decoder(schema_of({"x": {"labels": labels}}))
    return dict(zip(labels, decoder.marginals([{"scores": {"x": reply}}])["x"][0].tolist(), strict=True))


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "FacebookAI/xlm-roberta-base", CHAT_MODEL])
@pytest.mark.parametrize("form", ["{}", " {}", '"{}"', "**{}**", "{}.", "<think>Is it 1?</think>\n{}"])
def test_each_label_is_read_from_its_raw_tokens(name, form):
    tokenizer = pretrained(AutoTokenizer, name)
    for label in LABELS:
        reply = [{"token": token, "logprob": -0.001} for token in tokenizer.tokenize(form.format(label))]
        found = marginals(LABELS, reply)
        assert found[label] > 0.98, (label, reply)


@pytest.mark.parametrize(
    ("question", "labels"),
    [
        ("Is the sky blue on a clear day? Answer Yes or No.", ["Yes", "No"]),
        ("What is 7 + 3? Answer with only the number.", list(map(str, range(1, 13)))),
    ],
)
def test_a_real_models_label_has_the_probability_that_the_model_gives_it(question, labels):
    tokenizer, model = pretrained(AutoTokenizer, CHAT_MODEL), pretrained(AutoModelForCausalLM, CHAT_MODEL).float()
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], None, add_generation_prompt=True, tokenize=False
    )
    prompt = tokenizer.encode(chat + "The answer is " * labels[0].isdigit())

    def next_logs(tokens):
        with torch.no_grad():
            return model(torch.tensor([prompt + tokens])).logits[0, -1].log_softmax(0)

    def entry(token, logs):
        return {"token": tokenizer.decode([token]), "logprob": logs[token].item()}

    written, reply, logs_so_far = [], [], []
    for _ in range(3):
        logs = next_logs(written)
        top = logs.topk(10).indices.tolist()
        reply.append(entry(top[0], logs) | {"top_logprobs": [entry(token, logs) for token in top]})
        written.append(top[0])
        logs_so_far.append(logs[top[0]].item())

    found = marginals(labels, reply)
    label = max(found, key=found.get)
    assert tokenizer.decode(written).startswith(label)
    of_its_tokens = math.exp(sum(logs_so_far[: len(tokenizer.encode(label))]))
    assert found[label] == pytest.approx(of_its_tokens, abs=0.05)
    assert sum(found.values()) < 1
