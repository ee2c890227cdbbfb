"""A label is read along the tokens of a language model's reply, in the shapes of the APIs' own types."""

import math

import numpy as np
import ollama
import pytest
from google.genai import types as gemini
from helpers import schema_of
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import jointwise as jw

YES_NO = ["yes", "no"]
TEN = [str(number) for number in range(1, 11)]


def top(*pairs):
    return [{"token": token, "logprob": math.log(probability)} for token, probability in pairs]


def reply(*steps):
    """Each step is a token that is sure, or a list of (token, probability) that starts with the one written."""
    steps = [[(step, 1.0)] if isinstance(step, str) else step for step in steps]
    return [top(step[0])[0] | {"top_logprobs": top(*step)} for step in steps]


def read(cell, labels=YES_NO, **keys):
    """The label, and the probabilities that are not 0."""
    decoder, records = jw.Decoder(schema_of({"x": {"labels": labels, **keys}})), [{"scores": {"x": cell}}]
    row = decoder.marginals(records, as_frame=True).iloc[0]
    probabilities = {name[4:-1]: round(value, 6) for name, value in row.items() if name != "id" and value > 1e-9}
    return decoder.decode(records).labels["x"][0], probabilities


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (top(("yes", 0.52), ("Maybe", 0.47)), ("yes", {"yes": 0.52, "no": 0.01})),
        (top(("Sorry", 0.9999), ("no", 0.0001)), ("no", {"no": 0.0001})),
        (top(("Sorry", 0.9)), (None, {})),
        (top(("Yes", 0.34), ("The", 0.1), ("I", 0.08), ("It", 0.05), ("A", 0.03)), ("yes", {"yes": 0.34, "no": 0.03})),
        (top((" Yes", 0.5), ("YES", 0.2), ("no.", 0.2), ("nothing", 0.1)), ("yes", {"yes": 0.7, "no": 0.2})),
        (
            top(("\u2581yes", 0.6), ("\u0120no", 0.3), ("\ufffd", 0.05), ("\ufffd", 0.05)),
            ("yes", {"yes": 0.6, "no": 0.3}),
        ),
        ({" yes": math.log(0.6), " no": math.log(0.3)}, ("yes", {"yes": 0.6, "no": 0.3})),
        (reply('"', [("no", 0.8), ("yes", 0.2)], '"'), ("no", {"yes": 0.2, "no": 0.8})),
        (reply([("**", 0.5), ("yes", 0.4), ('"', 0.1)], "No", "**"), ("no", {"yes": 0.4, "no": 0.6})),
        (reply([("<think>", 0.5), ("yes", 0.5)], "yes", "?", "</", "think", ">\n\n", "no"), ("no", {"no": 1})),
        (reply("<think>", "yes"), (None, {})),
        (reply("Answer", ":", [(" no", 0.7), (" yes", 0.3)]), ("no", {"yes": 0.3, "no": 0.7})),
        (reply('{"', "ok", [('":"no', 0.7), ('":"yes', 0.3)], '"}'), ("no", {"yes": 0.3, "no": 0.7})),
        (reply("No", " doubt", ",", " yes"), (None, {})),
        (reply([("The", 0.9), ("No", 0.1)], " answer", " is", " yes"), (None, {})),
        (reply("Yes", ",", " there", " is", " no", " harm", "<|im_end|>"), ("yes", {"yes": 1})),
        (reply("no", "body"), (None, {})),
        (reply("yes", [(".", 0.9), ("terday", 0.1)]), ("yes", {"yes": 0.9})),
        ([{"token": "no", "logprob": math.log(0.9), "top_logprobs": []}], ("no", {"yes": 0.1, "no": 0.9})),
        (top(('"', 1), ("no", 0.9), ('"', 1)), ("no", {"yes": 0.1, "no": 0.9})),
    ],
)
def test_yes_or_no(cell, expected):
    assert read(cell) == expected


def test_labels_of_several_tokens():
    assert read(reply([("1", 0.8), ("7", 0.2)], [("0", 0.75), ("\n", 0.25)]), TEN) == (
        "10",
        {"1": 0.2, "7": 0.2, "10": 0.6},
    )
    assert read(reply("1", [("<|im_end|>", 0.7), ("0", 0.2), ("5", 0.1)]), TEN) == ("1", {"1": 0.7, "10": 0.2})
    assert read(reply("1", ".", "5"), TEN) == (None, {})
    labels = ["refund", "refund_status", "other"]
    assert read(reply("refund", [("_status", 0.9), (".", 0.1)]), labels) == (
        "refund_status",
        {"refund": 0.1, "refund_status": 0.9},
    )
    assert read(reply([("other", 0.6), ("ref", 0.4)]), labels)[1] == {"refund": 0.2, "refund_status": 0.2, "other": 0.6}
    assert read(reply([("other", 0.6), ("ref", 0.4)]), labels, tokens="whole")[1] == {"other": 0.6}
    assert read(top(("no", 1)), ["no", "none"])[1] == {"no": 1}


def test_labels_that_look_like_markup_or_differ_in_case():
    assert read(reply("#", "1"), ["#1", "1"])[0] == "#1"
    assert read(reply("C", "++"), ["C", "C++"])[0] == "C++"
    assert read(top(("A", 0.7), ("a", 0.3)), ["a", "A"])[1] == {"a": 0.3, "A": 0.7}


def test_a_token_may_cut_a_character():
    raw = "\u65e5\u672c".encode()
    pieces = [
        {"token": "\ufffd", "bytes": list(part), "logprob": 0.0, "top_logprobs": []} for part in (raw[:2], raw[2:])
    ]
    assert read(pieces, ["\u4e2d\u56fd", "\u65e5\u672c"])[0] == "\u65e5\u672c"
    assert read(reply(*(f"<0x{byte:02X}>" for byte in raw)), ["\u4e2d\u56fd", "\u65e5\u672c"])[0] == "\u65e5\u672c"
    assert read(reply("\u0120caf", "\u00c3\u00a9"), ["cafe", "caf\u00e9"])[0] == "caf\u00e9"


@pytest.mark.parametrize("labels", ["per-cell", "per-example"])
def test_free_text(labels):
    cell = reply("1", [("2", 0.7), ("7", 0.2), (" ", 0.05), ("x", 0.05)], [("5", 0.5), ("0", 0.5)], "<|im_end|>")
    assert read(cell, labels) == ("125", {"125": 0.35, "175": 0.1, "1": 0.05, "120": 0.35})
    assert read(reply('"', [("Par", 0.6), ("Lon", 0.4)], "is", '".'), labels) == ("Paris", {"Paris": 0.6})
    assert read(reply("<think>"), labels) == (None, {})


def test_text_that_a_rule_cannot_read_is_something_else():
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-cell"}}, "x == 'null' or float(x) > 3"))
    cells = [top(("Sorry", 0.9)), top(("null", 0.9)), top(("5", 0.6), ("the", 0.3))]
    assert decoder.decode({"x": cells}).labels["x"].tolist() == [None, "null", "5"]


def test_complete_lists_are_scaled_to_their_labels():
    assert read(top(("yes", 0.3), ("no", 0.1), ("The", 0.6)), other="none")[1] == {"yes": 0.75, "no": 0.25}
    assert read(top(("The", 0.6)), other="none") == (None, {})


def test_a_reply_with_no_label_is_withheld_by_itself():
    decoder = jw.Decoder(schema_of({"x": {"labels": YES_NO}}))
    cells = [top(("yes", 0.995))] * 99 + [top(("Sorry", 1))]
    for result in decoder.decode({"x": cells}), decoder.decide({"x": cells}, 0.99):
        assert result.withheld["x"].tolist() == [False] * 99 + [True]
        assert set(result.status) == {"optimal"}


@pytest.mark.parametrize("labels", [YES_NO, "per-example", "per-cell"])
@pytest.mark.parametrize("others", [0, 2])
def test_an_empty_reply_is_something_else_in_any_batch(labels, others):
    decoder = jw.Decoder(schema_of({"x": {"labels": labels}}, "x != 'no'"))
    cells = [[], *[top(("yes", 0.995))] * others]
    for scores in {"x": cells}, [{"scores": {"x": cell}} for cell in cells]:
        result = decoder.decode(scores)
        assert result.labels["x"].tolist() == [None, *["yes"] * others]
        assert result.withheld["x"].tolist() == [True, *[False] * others]
        assert set(result.status) == {"optimal"}


def test_an_empty_reply_along_an_axis_among_models_and_for_yes_or_no_labels():
    def labels(cell, **keys):
        decoder = jw.Decoder(schema_of({"x": {"labels": YES_NO, **keys}}))
        scores = {"x.a": [cell], "x.b": [top(("no", 0.9))]} if "models" in keys else {"x": [cell]}
        return list(decoder.decode(scores).labels["x"])

    assert labels([top(("no", 0.9)), []], over=["step"]) == [["no", None]]
    for keys in {"models": ["a", "b"]}, {"kind": "multi-label"}:
        assert labels([], **keys) == labels({"content": []}, **keys)


STEPS = [[("1", 0.8), ("7", 0.2)], [("0", 0.75), (".", 0.25)]]


def content():
    def with_bytes(item):
        return item | {"bytes": list(item["token"].encode())}

    return [with_bytes(item) | {"top_logprobs": list(map(with_bytes, item["top_logprobs"]))} for item in reply(*STEPS)]


def chat(logprobs, choices=1):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": "10"},
        "logprobs": logprobs,
    }
    return ChatCompletion(id="a", created=0, model="m", object="chat.completion", choices=[choice] * choices)


def sdk_objects():
    yield (whole := chat({"content": content()}))
    yield from (whole.choices[0], whole.choices[0].logprobs, whole.choices[0].logprobs.content)

    logprobs = {
        "tokens": [step[0][0] for step in STEPS],
        "token_logprobs": [math.log(step[0][1]) for step in STEPS],
        "top_logprobs": [{token: math.log(probability) for token, probability in step} for step in STEPS],
    }
    choice = {"index": 0, "finish_reason": "stop", "text": "10", "logprobs": logprobs}
    yield Completion(id="a", created=0, model="m", object="text_completion", choices=[choice])

    text = {"type": "output_text", "text": "10", "annotations": [], "logprobs": content()}
    message = {"type": "message", "id": "a", "role": "assistant", "status": "completed", "content": [text]}
    output = [{"type": "reasoning", "id": "b", "summary": []}, message]
    fixed = {"parallel_tool_calls": False, "tool_choice": "auto", "tools": [], "created_at": 0}
    yield Response(id="a", model="m", object="response", output=output, **fixed)

    tops = [[{"token": token, "log_probability": math.log(p)} for token, p in step] for step in STEPS]
    result = {
        "chosen_candidates": [step[0] for step in tops],
        "top_candidates": [{"candidates": step} for step in tops],
    }
    candidate = {"content": {"parts": [{"text": "10"}]}, "logprobs_result": result}
    yield gemini.GenerateContentResponse(candidates=[candidate])

    yield ollama.ChatResponse(message={"role": "assistant", "content": "10"}, logprobs=reply(*STEPS))
    yield ollama.GenerateResponse(response="10", logprobs=reply(*STEPS))


def shapes():
    for each in sdk_objects():
        yield each
        if hasattr(each, "model_dump"):
            yield from (each.model_dump(), each.model_dump(by_alias=True, exclude_none=True))
    # llama.cpp's server, in its present and its older form; and vLLM in the same process.
    yield {"content": "10", "completion_probabilities": content()}
    older = [{"content": step[0][0], "probs": [{"tok_str": token, "prob": p} for token, p in step]} for step in STEPS]
    yield {"content": "10", "completion_probabilities": older}
    by_id = [{ord(token): {"decoded_token": token, "logprob": math.log(p)} for token, p in step} for step in STEPS]
    yield {"outputs": [{"text": "10", "token_ids": [ord("1"), ord("0")], "logprobs": by_id}]}


@pytest.mark.parametrize("cell", list(shapes()), ids=lambda cell: type(cell).__name__)
def test_every_api_gives_the_same(cell):
    assert read(cell, TEN) == ("10", {"1": 0.2, "7": 0.2, "10": 0.6})
    assert jw.Decoder(schema_of({"x": {"labels": TEN}})).decode({"x": [cell, cell]}).labels["x"].tolist() == ["10"] * 2


def test_one_position_of_sdk_objects():
    listed = chat({"content": content()}).choices[0].logprobs.content[0].top_logprobs
    assert read(listed, ["1", "7"])[1] == {"1": 0.8, "7": 0.2}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (chat(None), "no token log probabilities"),
        (chat(None).model_dump(), "no token log probabilities"),
        (chat({"content": content()}, choices=2), "holds 2 replies"),
        ([{"token": "yes"}], 'has "token" and "logprob"'),
        ([{"token": "yes", "logprob": 3}], "a log probability is a number up to 0"),
        ([{"token": "yes", "logprob": math.nan}], "a log probability is a number up to 0"),
        (reply([("yes", 0.9), ("no", 0.9)]), "sum to 1.8"),
    ],
)
def test_bad_replies(cell, message):
    with pytest.raises(jw.InputError, match=message):
        read(cell)


def test_labels_that_share_a_name_with_a_field_are_still_labels():
    assert read({"content": 0.25, "message": 0.75}, ["content", "message"])[0] == "message"
    assert read({"done": None, "token": 0.9}, ["done", "token"], kind="multi-label")[0] == {"token": True}


def test_fasttext_adds_a_little_to_every_label():
    labels, scores = [f"l{at}" for at in range(1500)], np.full((1, 1500), 1e-5)
    scores[0, 7] += 1
    decoder = jw.Decoder(schema_of({"x": {"labels": labels}}))
    line = " ".join(f"__label__{label} {score:.5f}" for label, score in zip(labels, scores[0], strict=True))
    assert (
        decoder.decode({"x": scores}).labels["x"].tolist()
        == decoder.decode({"x": [line]}).labels["x"].tolist()
        == ["l7"]
    )
