"""Every form of reply that an extractor reads, built from the SDKs' own types, and the values in a source."""

import json
import math
import random
from datetime import date, datetime, time
from decimal import Decimal
from types import SimpleNamespace

import ollama
import pytest
import typesafe_sdk as typesafe
from forms import INVOICE_RULES, Invoice, Ticket, chat, invoice, parsed, tokens
from google.genai import types as gemini
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel, Field, TypeAdapter, create_model
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models import decision

import jointwise as jw
from jointwise.api.pydantic.form import kind_of
from jointwise.api.pydantic.source import mentions_in
from jointwise.pydantic import Extractor

TICKETS = Extractor(Ticket)
INVOICES = Extractor(Invoice, INVOICE_RULES)
MARKED = '{"team": "«bill 0.7|ship 0.3»ing", "urgent":« true 0.8| false 0.2»}'
STEPS = tokens(MARKED)
TEXT = "".join(step["token"] for step in STEPS)


def responses(*output):
    keys = {"id": "1", "created_at": 0, "model": "m", "object": "response", "parallel_tool_calls": False}
    return Response(**keys, tool_choice="auto", tools=[], output=list(output))


def message(*content):
    return {"type": "message", "id": "1", "role": "assistant", "status": "completed", "content": list(content)}


def completion():
    logprobs = {
        "tokens": [step["token"] for step in STEPS],
        "token_logprobs": [step["logprob"] for step in STEPS],
        "top_logprobs": [{each["token"]: each["logprob"] for each in step["top_logprobs"]} for step in STEPS],
    }
    choice = {"index": 0, "finish_reason": "stop", "text": TEXT, "logprobs": logprobs}
    return Completion(id="1", created=0, model="m", object="text_completion", choices=[choice])


def from_gemini():
    def candidate(token):
        return gemini.LogprobsResultCandidate(token=token["token"], log_probability=token["logprob"])

    tops = [gemini.LogprobsResultTopCandidates(candidates=list(map(candidate, step["top_logprobs"]))) for step in STEPS]
    result = gemini.LogprobsResult(chosen_candidates=list(map(candidate, STEPS)), top_candidates=tops)
    content = gemini.Content(parts=[gemini.Part(text='{"team": "shipping"}', thought=True), gemini.Part(text=TEXT)])
    return gemini.GenerateContentResponse(candidates=[gemini.Candidate(content=content, logprobs_result=result)])


def from_vllm():
    """Its package needs a GPU, so these stand in for RequestOutput, CompletionOutput and Logprob."""
    logprobs = [
        {at: SimpleNamespace(logprob=each["logprob"], decoded_token=each["token"]) for at, each in enumerate(top)}
        for top in (step["top_logprobs"] for step in STEPS)
    ]
    return SimpleNamespace(outputs=[SimpleNamespace(text=TEXT, token_ids=[0] * len(STEPS), logprobs=logprobs)])


SDK_OBJECTS = {
    "chat": ChatCompletion(**chat(MARKED)),
    "one choice": ChatCompletion(**chat(MARKED)).choices[0],
    "its logprobs": ChatCompletion(**chat(MARKED)).choices[0].logprobs,
    "responses": responses(
        {"type": "reasoning", "id": "0", "summary": []},
        message({"type": "output_text", "text": TEXT, "annotations": [], "logprobs": STEPS}),
    ),
    "completions": completion(),
    "gemini": from_gemini(),
    "ollama chat": ollama.ChatResponse(message={"role": "assistant", "content": TEXT}, logprobs=STEPS),
    "ollama generate": ollama.GenerateResponse(response=TEXT, logprobs=STEPS),
}
OTHERS = {
    "vllm": from_vllm(),
    "llama.cpp": {"content": TEXT, "stop": True, "completion_probabilities": STEPS},
    "tokens": STEPS,
    "gemini's own JSON": from_gemini().model_dump(mode="json", by_alias=True, exclude_none=True),
    "pydantic ai": ModelResponse([TextPart(TEXT)], provider_details={"logprobs": STEPS}),
}


@pytest.mark.parametrize("name", SDK_OBJECTS | OTHERS)
def test_a_response_with_tokens(name):
    response = (SDK_OBJECTS | OTHERS)[name]
    forms = [response, response.model_dump(), response.model_dump_json()] if name in SDK_OBJECTS else [response]
    for found in TICKETS.extract_all(forms):
        assert found.value == Ticket(team="billing", urgent=True)
        assert found.confidence == pytest.approx({"team": 0.7, "urgent": 0.8})


def chat_with(**message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}, "logprobs": None}
    return ChatCompletion(**chat() | {"choices": [choice]})


@pytest.mark.parametrize(
    "response",
    [
        chat_with(content=TEXT),
        chat_with(content=TEXT).choices[0].message,
        chat_with(tool_calls=[{"id": "1", "type": "function", "function": {"name": "f", "arguments": TEXT}}]),
        responses(message({"type": "output_text", "text": TEXT, "annotations": []})),
        responses({"type": "function_call", "call_id": "1", "name": "f", "arguments": TEXT}),
        gemini.GenerateContentResponse(candidates=[{"content": {"parts": [{"text": TEXT}]}}]),
        gemini.GenerateContentResponse(
            candidates=[{"content": {"parts": [{"function_call": {"name": "f", "args": json.loads(TEXT)}}]}}]
        ),
        ollama.ChatResponse(message={"role": "assistant", "content": TEXT}),
        ollama.GenerateResponse(response=TEXT, model="m", done=True),
    ],
)
def test_a_response_with_no_tokens(response):
    for found in TICKETS.extract_all([response, response.model_dump(), response.model_dump_json(exclude_none=True)]):
        assert (found.value, found.review) == (Ticket(team="billing", urgent=True), [])


@pytest.mark.parametrize(
    "reply",
    [
        chat_with(refusal="I cannot help with that."),
        chat_with(refusal="No.").model_dump(),
        responses(message({"type": "refusal", "refusal": "No."})),
        gemini.GenerateContentResponse(prompt_feedback={"block_reason": "SAFETY"}),
        gemini.GenerateContentResponse(candidates=[{"finish_reason": "SAFETY"}]),
        chat("«Sorry 0.9|{ 0.1», I cannot."),
        chat(),
        {"error": {"message": "Rate limit", "code": 429}},
        '<think>{"team": "billing", "urgent": true}',
        "[1, 2]",
        "",
        [],
        None,
        TimeoutError(),
    ],
)
def test_a_reply_with_nothing_in_it_goes_to_review(reply):
    found = TICKETS.extract(reply)
    assert (found.value, found.fields, found.review) == (None, {}, ["team", "urgent"])


@pytest.mark.parametrize(
    "text",
    [
        f"Here you are:\n```json\n{TEXT}\n```\nAnything {{else}}?",
        f'<think>Perhaps {{"team": "shipping", "urgent": false}}? No.</think>{TEXT}',
        f'At first {{"team": "shipping", "urgent": false}}, but:\n```\n{TEXT}\n```',
        f'{{"ticket": {TEXT}}}',
        f"[{TEXT}]<|im_end|>",
        "{'team': 'billing', 'urgent': True,}",
        '{team: "Billing" // the invoice\n "urgent": true, "why": ["a } b", {"team": "shipping"}]}',
    ],
)
def test_the_object_is_found_among_other_text(text):
    for found in TICKETS.extract_all([text, chat(text)]):
        assert (found.value, found.review) == (Ticket(team="billing", urgent=True), [])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1,200.50", "1200.5"),
        ('"$12"', "12"),
        ("12 USD", "12"),
        ("2 * 35", None),
        ('7"', None),
        ("NaN", None),
        ("", None),
    ],
)
def test_one_malformed_value_spoils_no_other(written, value):
    extractor = Extractor(create_model("Form", a=(Decimal, ...), b=(int, ...)))
    found = extractor.extract(f'{{"a": {written}, "b": 1}}')
    assert found.fields == {"b": 1} | ({"a": Decimal(value)} if value else {})


def test_a_repeated_key_has_two_readings():
    assert TICKETS.extract('{"team": "billing", "urgent": true, "team": "shipping"}').review == ["team"]


def test_a_reply_that_is_cut_off_anywhere_gives_what_was_finished():
    text = invoice()
    whole, read = INVOICES.extract(text).fields, 0
    for end in range(0, len(text), 3):
        found = INVOICES.extract(text[:end])
        assert (found.value, found.changed) == (None, {})
        assert found.fields.items() <= whole.items()
        assert len(found.fields) >= read
        assert ("items" in found.review) == ("]" not in text[:end])
        read = len(found.fields)
    assert read == len(whole) - 1


def test_no_damage_to_a_reply_fails_a_batch():
    rng, replies = random.Random(0), []
    for _ in range(150):
        letters = list(invoice())
        for _ in range(3):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"{}[]\",:'\\\né", "null", "[]", "{}", '"x":'])
        replies.append(chat("".join(f"«{each} 0.9|{rng.choice('1]} ,')} 0.1»" for each in letters if each)))
    for found in INVOICES.extract_all(replies):
        assert found.value is not None or found.review


@pytest.mark.parametrize(
    ("annotation", "marked", "value", "confidence"),
    [
        (int, '{"x«":1 0.6|":2 0.2|y":1 0.2»«5 0.5|7 0.5»}', 15, 0.375),
        (int, '{"x": «12 0.6|125 0.3»«, 0.9|0 0.1» "y": 1}', 12, 0.54),
        (int, '{"y": «1,"x":5 0.7|1,"x":6 0.3»}', 5, 0.7),
        (int, '{"x":«  0.5|\t 0.3|\n 0.1»7«} 0.5|\n 0.3| } 0.1»', 7, 0.99),
        (int | None, '{"x": «null 0.6|4 0.4»}', None, 0.6),
        (str | None, '{"x«":" 0.7|": 0.3»hi"}', "hi", 0.7),
        (str, '{"x«":" 0.7|": 0.3»hi"}', "hi", 0.99),
        (str, '{"x": "a«b 0.5|" 0.4»«c 0.5|d 0.1»"}', "abc", 0.25),
        (date, '{"x": "2026-«02 0.6|03 0.4»-30"}', date(2026, 3, 30), 0.4),
        (list[int], '{"x": [1«] 0.6|, 0.4»}', [1], 0.6),
        (list[int], '{"x": [1«, 0.7|] 0.3»2]}', [1, 2], 0.7),
    ],
)
def test_a_value_is_read_along_its_tokens(annotation, marked, value, confidence):
    found = Extractor(create_model("Form", x=(annotation, ...))).extract(chat(marked))
    assert (found.value.x, found.confidence["x"]) == (value, pytest.approx(confidence, abs=0.008))


@pytest.mark.parametrize("has_bytes", [True, False])
def test_a_token_may_cut_a_character(has_bytes):
    reply = chat('{"x": "«a 0.5»«b 0.8»", "y": «1 0.7|2 0.3»}')
    (choice,) = reply["choices"]
    choice["message"]["content"] = choice["message"]["content"].replace("ab", "日")
    for step, part in zip(choice["logprobs"]["content"][1:], (b"\xe6\x97", b"\xa5"), strict=False):
        step |= {"token": "\ufffd", "bytes": list(part) if has_bytes else None, "top_logprobs": []}
    found = Extractor(create_model("Form", x=(str, ...), y=(int, ...))).extract(reply)
    assert (found.fields, found.confidence) == ({"x": "日", "y": 1}, pytest.approx({"x": 0.4, "y": 0.693}))


def test_fields_may_have_the_names_that_apis_use():
    quiz = create_model("Quiz", choices=(list[str], ...), content=(str, ...), role=(str, ...))
    said = {"choices": ["a"], "content": "b", "role": "assistant"}
    for found in Extractor(quiz).extract_all([said, json.dumps(said), chat(json.dumps(said))]):
        assert found.value == quiz(**said)


class Triage(BaseModel):
    """Sort a support ticket."""

    ticket: Ticket
    stars: int = Field(ge=1, le=3)


def test_the_answers_of_a_decision_model():
    answers = {
        "ticket.team": typesafe.ChoiceAnswer(
            choice="billing", confidence=1, probabilities={"billing": 1, "shipping": 0}
        ),
        "ticket.urgent": typesafe.NoulAnswer(noul=0.2),
        "stars": typesafe.ScoreAnswer(
            score=1.7, confidence=0.7, legend={0: "a", 1: "b", 2: "c"}, probabilities={0: 0.1, 1: 0.1, 2: 0.8}
        ),
    }
    response = typesafe.SystemOneResponse(model="m", usage=typesafe.Usage(), answers=answers)
    for found in Extractor(Triage).extract_all([response, answers, response.model_dump_json()]):
        assert found.value == Triage(ticket=Ticket(team="billing", urgent=False), stars=3)
        assert list(found.confidence.values()) == pytest.approx([1 / 1.0025, 0.8, 0.8], abs=0.01)
    # A 0 that was rounded rules nothing out.
    assert Extractor(Triage, ["ticket.team != 'billing'"]).extract(response).value.ticket.team == "shipping"


class Decider(decision.DecisionModel):
    """Stands in for a backend, so that Pydantic AI itself makes the response."""

    model_name, system, base_url = "m", "test", None

    async def decide(self, *_, **__):
        team = decision.ChoiceAnswer(choice="billing", confidence=0.2, probabilities={"billing": 0.6, "shipping": 0.4})
        return decision.DecisionResponse(
            answers={"team": team, "urgent": decision.NoulAnswer(noul=0.9)}, model_name="m"
        )


def test_the_probabilities_of_pydantic_ai():
    result = Agent(Decider(), output_type=Ticket, instructions="Sort it.").run_sync("My parcel is late!")
    extractor = Extractor(Ticket, ["urgent == (team == 'shipping')"])
    for found in extractor.extract_all(
        [result, result.response, TypeAdapter(ModelResponse).dump_json(result.response)]
    ):
        assert (found.value, found.changed) == (Ticket(team="shipping", urgent=True), {"team": "billing"})
        assert found.confidence["team"] == pytest.approx(0.36 / 0.42)


@pytest.mark.parametrize(
    ("text", "kind", "readings"),
    [
        ("1,234.50 and $12, or 1.234,50 €", Decimal, [["1234.5"], ["12"], ["1234.5"]]),
        ("1,234 0,125 12,5 1'200 1,23,456", Decimal, [["1234", "1.234"], ["0.125"], ["12.5"], ["1200"], ["123456"]]),
        ("2x35=70, .5kg; three", Decimal, [["2"], ["35"], ["70"], ["0.5"], ["3"]]),
        ("2 100", Decimal, [["2100"], ["2"], ["100"]]),
        ("2,35.00,70.00", Decimal, [["2"], ["35"], ["70"]]),
        (
            "-$5 (7.50) 3-4 15% $2k",
            Decimal,
            [["5", "-5"], ["7.5", "-7.5"], ["3"], ["4"], ["0.15", "15"], ["2000", "2"]],
        ),
        ("On 3 March 2026 at 9:30, 2 may do", Decimal, [["2"]]),
        ("3 March 2026; Mar. 4th, 2026; 5th of Sept 2026", date, [["2026-03-03"], ["2026-03-04"], ["2026-09-05"]]),
        ("2026-3-6, 07-Mar-26, 13.03.2026", date, [["2026-03-06"], ["2026-03-07"], ["2026-03-13"]]),
        ("03/04/2026", date, [["2026-04-03", "2026-03-04"]]),
        ("3-5 May 2026, 30 February 2026", date, [["2026-05-03", "2026-05-05"]]),
        ("December 28 to January 3, 2026", date, [["2025-12-28", "2026-12-28"], ["2026-01-03"]]),
        ("9:30, 12 am or 2:15 p.m.", time, [["09:30"], ["00:00"], ["14:15"]]),
        ("3 March 2026 at 2pm; 2026-03-04T08:00:00Z", datetime, [["2026-03-03T14:00"], ["2026-03-04T08:00Z"]]),
    ],
)
def test_values_as_people_write_them(text, kind, readings):
    adapter = TypeAdapter(list[list[kind]])
    found = [list(map(json.loads, each.readings)) for each in mentions_in(text) if each.kind is kind_of(kind)]
    assert adapter.validate_python(found) == adapter.validate_python(readings)


def test_rules_choose_between_the_readings_of_a_source():
    reply = invoice(["2, 1.25, 2500"], "null", "2500", start="2026-04-03", end="2026-03-09")
    found = INVOICES.extract(reply, "03/04/2026 until 9 March 2026: 2 x 1.250 = 2.500,00. Total 2.500,00")
    assert found.value == parsed(invoice(["2, 1250, 2500"], "null", "2500", start="2026-03-04"))


@pytest.mark.parametrize(
    ("reply", "source", "message"),
    [
        ("{" + " " * 1_000_000, None, "1,000,000 bytes"),
        ('{"fee":' + "[" * 100_000, None, "nested 50 deep"),
        (invoice(["1, 1, 1"] * 2000), None, "5,000 fields"),
        ([invoice()] * 101, None, "100 replies"),
        (invoice(), "x" * 1_000_001, "1,000,000 characters"),
        (invoice(), "1; " * 20_001, "20,000 values"),
    ],
    ids=["bytes", "depth", "fields", "samples", "source", "values"],
)
def test_limits(reply, source, message):
    with pytest.raises(jw.TooLargeError, match=message):
        INVOICES.extract(reply, source)
    with pytest.warns(jw.JointwiseWarning, match=f"reply 0 is left for review: .*{message}"):
        refused, other = INVOICES.extract_all([reply, invoice()], [source, None])
    assert (refused.fields, other.review) == ({}, [])


def test_what_is_no_reply_is_an_error():
    with pytest.raises(jw.InputError, match=r"reply 1: .*not float"):
        TICKETS.extract_all([TEXT, math.pi])
