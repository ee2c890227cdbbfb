"""What an extractor makes of a reply: what it mends, what it leaves for review, and how sure it is."""

import gzip
import itertools
import json
import pickle
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from forms import INVOICE_RULES, Invoice, Line, Ticket, chat, invoice, parsed
from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model, field_validator, model_validator

import jointwise as jw
from jointwise.pydantic import Extractor

INVOICES = Extractor(Invoice, INVOICE_RULES)
RIGHT = parsed(invoice())
SOURCE = "From 3 March to March 9, 2026. Two lamps at $35: $70; 1 bulb x $9.50 = $9.50. Fee $6. Total $85.50."


def form(**fields):
    return create_model(
        "Form", **{name: each if isinstance(each, tuple) else (each, ...) for name, each in fields.items()}
    )


@pytest.mark.parametrize("source", [None, SOURCE, "Nothing but 1 x 2 = 2, on 1 May 2020."])
def test_a_sure_and_valid_reply_comes_back_unchanged(source):
    found = INVOICES.extract(chat(invoice(fee="«6 0.999|8 0.001»")), source)
    assert (found.value, found.changed) == (RIGHT, {})
    assert found.fields["items[1].price"] == Decimal("9.5")
    assert source != SOURCE or found.review == []


def test_it_never_uses_the_network(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it opened a socket"))
    assert Extractor(Invoice, INVOICE_RULES).extract(chat(invoice()), SOURCE).value == RIGHT


def test_an_alternative_token_mends_a_field():
    found = INVOICES.extract(chat(invoice(["2, 35, «3 0.6|7 0.4»0", "1, 9.5, 9.5"])))
    assert (found.value, found.changed, found.review) == (RIGHT, {"items[0].amount": 30}, [])


def test_the_source_mends_what_no_token_can():
    reply = invoice(["2, 70, 70", "1, 9.5, 9.5"], total="58.5", end="2026-02-09")
    found = INVOICES.extract(reply, SOURCE)
    assert found.value == RIGHT
    assert found.changed == {"items[0].price": 70, "total": Decimal("58.5"), "end": date(2026, 2, 9)}


@pytest.mark.parametrize("source", [None, SOURCE.replace("$85.50", "overleaf")])
def test_a_value_that_no_candidate_has_is_not_made_up(source):
    found = INVOICES.extract(chat(invoice(total="«9 0.9|1 0.05»9")), source)
    assert (found.value, found.review[0], found.confidence["total"], found.changed) == (None, "total", 0, {"total": 99})
    assert found.fields == {
        path: value for path, value in INVOICES.extract(invoice()).fields.items() if path != "total"
    }


def test_a_wrong_total_is_not_blamed_on_amounts_that_their_lines_bear_out():
    found = INVOICES.extract(invoice(total="99"))
    assert sorted(found.review) == ["fee", "total"]


def test_confidence_is_the_probability_under_the_rules():
    extractor = Extractor(form(a=int, b=int), ["a < b"])
    found = extractor.extract(chat('{"a": «3 0.5|1 0.3», "b": «2 0.6|4 0.3»}'))
    first, second = {3: 0.5, 1: 0.3, None: 0.2}, {2: 0.6, 4: 0.3, None: 0.1}
    valid = {(a, b): first[a] * second[b] for a in first for b in second if None in (a, b) or a < b}
    assert found.fields == {"a": 1, "b": 2}
    assert found.confidence["a"] == pytest.approx(sum(p for (a, _), p in valid.items() if a == 1) / sum(valid.values()))
    assert found.review == ["a", "b"]


def test_equal_values_are_one_candidate_and_money_is_exact():
    extractor = Extractor(form(a=Decimal, b=Decimal, c=Decimal), ["a + b == c"])
    found = extractor.extract([f'{{"a": {a}, "b": 0.2, "c": 0.3}}' for a in ("0.10", '"0.1"', "1e-1")])
    assert (found.review, str(found.value.a)) == ([], "0.10")
    assert Extractor(form(a=Decimal)).extract('{"a": 12345678901234567890.12}').value.a == Decimal(
        "12345678901234567890.12"
    )


def test_constraints_remove_candidates():
    extractor = Extractor(form(age=Annotated[int, Field(ge=18)], code=Annotated[str, Field(pattern=r"^[A-Z]-\d+$")]))
    found = extractor.extract(chat('{"age": «1 0.6|4 0.4»2, "code": "12"}'), "About order B-12.")
    assert (found.fields, found.changed) == ({"age": 42, "code": "B-12"}, {"age": 12, "code": "12"})


class Level(Enum):
    LOW = 1
    HIGH = 2


class Address(BaseModel):
    city: str
    floors: list[int] = []


class Everything(BaseModel):
    model_config = ConfigDict(strict=True)

    level: Level
    ratio: float
    at: datetime
    opens: time | None = None
    key: UUID = Field(default_factory=uuid4)
    note: str = Field("null", alias="Note text")
    tags: set[Literal["a", "b"]]
    home: Address | None
    others: tuple[Address, ...]


def test_every_kind_of_field():
    said = {"level": 2, "ratio": 0.5, "at": "2026-03-03T09:30:00Z", "tags": ["b"], "home": None}
    said["others"] = [{"city": 'Zürich "Nord"', "floors": [1, 2]}, {"city": ""}]
    found = Extractor(Everything).extract([said, json.dumps(said)])
    assert found.value == Everything.model_validate_json(json.dumps(said | {"key": str(found.fields["key"])}))
    assert (found.review, found.changed) == ([], {})
    assert [found.fields[path] for path in ("level", "home", "others[1].floors", "note")] == [
        Level.HIGH,
        None,
        [],
        "null",
    ]
    assert Extractor(Everything).extract(said | {"Note text": "hi"}).value.note == "hi"
    assert Extractor(Everything).extract(found.value).value == found.value


class Node(BaseModel):
    child: "Node | None"


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (dict[str, int], "x: the type .* cannot be handled"),
        (Any, "cannot be handled"),
        (list, "cannot be handled"),
        (Line | Ticket, "cannot be handled"),
        (tuple[int, str], "cannot be handled"),
        (Node, "contains itself"),
        (RootModel[list[int]], "RootModel"),
    ],
)
def test_a_type_that_cannot_be_handled_is_an_error_at_once(annotation, message):
    with pytest.raises(jw.SchemaError, match=message):
        Extractor(form(x=annotation))


class Order(BaseModel):
    kind: Literal["sale", "refund"]
    paid: bool
    count: int
    rate: Decimal | None
    start: date
    end: date | None
    code: str
    tags: list[Literal["a", "b"]]
    home: Address | None
    stops: list[Address]


RULES = [
    "count * 2 > 3 or not paid",
    "paid == (kind == 'sale')",
    "(rate or 0) + count <= 2",
    "rate is None or count / 2 >= rate",
    "rate == count",
    "end is None or 0 <= (end - start).days < 3",
    "(end or start) > start",
    "len(tags) == count",
    "'a' in tags or kind not in ('sale',)",
    "(kind, count) in [('sale', 1), ('refund', 2)]",
    "not tags or tags[-1] != 'a'",
    "all(tags[i] != tags[i + 1] for i in range(len(tags) - 1))",
    "home is not None and home.city == code",
    "not home or len(home.floors) < count",
    "any(sum(stop.floors) == count for stop in stops)",
    "sum(floor for stop in stops for floor in stop.floors if floor > 1) <= count",
    "all(floor >= count for stop in stops if stop.city == 'x' for floor in stop.floors)",
    "sum(stop.city == code for stop in stops) == 1",
    "len(code) == max(count, 1) and code < 'xy'",
    "abs(count - 2) == (1 if paid else 0)",
    "count != 0 and 2 / count == 1",
]


def random_order(rng):
    def address():
        return Address(city=rng.choice(["x", "xy"]), floors=rng.choices([1, 2], k=rng.randint(0, 2)))

    return Order(
        kind=rng.choice(["sale", "refund"]),
        paid=rng.random() < 0.5,
        count=rng.randint(0, 2),
        rate=rng.choice([None, 0, "0.5", "1.0"]),
        start=date(2026, 3, 2),
        end=rng.choice([None, date(2026, 3, 1), date(2026, 3, 4), date(2026, 3, 5)]),
        code=rng.choice(["", "x", "xy"]),
        tags=rng.choices("ab", k=rng.randint(0, 2)),
        home=rng.choice([None, address()]),
        stops=[address() for _ in range(rng.randint(0, 2))],
    )


@pytest.mark.parametrize("rule", [*RULES, *(f"not ({rule})" for rule in RULES[::3])])
def test_a_rule_means_what_it_does_in_python(rule):
    extractor, rng = Extractor(Order, [rule]), random.Random(rule)
    for order in (random_order(rng) for _ in range(12)):
        found = extractor.extract(order)
        assert (found.value == order) is bool(eval(rule, dict(order))), order
        assert found.value == order or found.review


@pytest.mark.parametrize(
    ("rule", "fields", "holds"),
    [
        ("start <= end", {"end": None}, True),
        ("not (start > end)", {"end": None}, True),
        ("rate * 2 == count", {"rate": None}, True),
        ("home.city != 'x'", {"home": None}, True),
        ("start >= '2026-03-03'", {}, False),
        ("start == '2026-03-02'", {}, True),
        ("start < given.today and count <= given.most[kind]", {"count": 1}, True),
        ("start > given.today", {}, False),
        ("1 / count > 0", {"count": 0}, False),
        ("tags[0] == 'a'", {"tags": []}, True),
        ("all_different(tags)", {"tags": ["a", "a"]}, False),
        ("all_different(stop.city for stop in stops)", {"stops": [Address(city="x"), Address(city="y")]}, True),
        ("matches(code, 'x+')", {"code": "xy"}, False),
        ("luhn(code)", {"code": "18"}, True),
        ({"for": "tag in tags", "if": "tag == 'a'", "then": "paid"}, {"tags": ["b", "a"], "paid": False}, False),
        ({"for": "tag in tags", "then": "tag == 'a'"}, {"tags": []}, True),
        (jw.Rule(if_="paid", then="count > 5", penalty=0.1), {"paid": True}, True),
    ],
)
def test_what_rules_say_beyond_python(rule, fields, holds):
    order = random_order(random.Random(0)).model_copy(update=fields)
    given = {"today": date(2026, 3, 3), "most": {"sale": 1, "refund": Decimal("1.5")}}
    assert (Extractor(Order, [rule]).extract(order, given=given).value == order) is holds


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("cuont > 1", "unknown field 'cuont'; did you mean 'count'"),
        ("all(stop.cty == code for stop in stops)", "did you mean 'city'"),
        ("kind == 'sael'", "did you mean 'sale'"),
        ("stops.city == code", "loop over it"),
        ("code < count", "text cannot be compared with a number"),
        ("end - start < 30", r"\(end - start\).days"),
        ("start > 'March'", "is not a date such as"),
        ("count == None", "not optional"),
        ("__import__('os')", "unknown function"),
        ("1 < 2", "names no field"),
        ({"then": "paid", "across": "all"}, "unknown key"),
    ],
)
def test_a_faulty_rule_is_an_error_at_once(rule, message):
    with pytest.raises(jw.SchemaError, match=message):
        Extractor(Order, [rule])


def test_a_fact_that_is_not_given_is_an_error():
    with pytest.raises(jw.InputError, match=r"reads given\.today"):
        Extractor(Order, ["start < given.today"]).extract("{}")


class Stay(BaseModel):
    first: int
    last: int
    cents: int = 0

    @field_validator("cents", mode="before")
    @classmethod
    def from_dollars(cls, value):
        return int(str(value).removesuffix(" dollars")) * 100

    @field_validator("last")
    @classmethod
    def not_seven_after(cls, value, info):
        assert value != info.data["first"] + 7
        return value

    @model_validator(mode="after")
    def in_order(self):
        assert self.first < self.last
        return self


def test_validators_choose_among_the_best_answers():
    found = Extractor(Stay).extract(chat('{"first": 5, "last": «3 0.7|8 0.29», "cents": "2 dollars"}'))
    assert (found.fields, found.changed) == ({"first": 5, "last": 8, "cents": 200}, {"last": 3})
    assert (found.value.last, found.value.cents, found.review) == (8, 200, [])


def test_what_validators_reject_goes_to_review():
    found = Extractor(Stay).extract({"first": 5, "last": 3})
    assert (found.value, found.review, found.fields["first"]) == (None, ["first", "last", "cents"], 5)
    found = Extractor(Stay).extract({"first": 1, "last": 8})
    assert (found.value, found.review, found.fields) == (None, ["last"], {"first": 1, "cents": 0})
    short = Extractor(form(x=Annotated[list[int], Field(min_length=2)], y=int)).extract({"x": [1], "y": 2})
    assert (short.value, sorted(short.review)) == (None, ["x", "x[0]"])


def test_samples_vote_and_each_model_has_one_say():
    extractor, said = Extractor(Ticket), [{"team": team, "urgent": True} for team in ("shipping", "billing")]
    by_samples = extractor.extract([said[0], said[1], said[1], "Sorry."])
    assert (by_samples.value.team, by_samples.changed) == ("billing", {"team": "shipping"})
    assert by_samples.confidence["team"] == pytest.approx(2 / 3)
    assert extractor.extract({"a": said[0], "b": [said[1]] * 5}).confidence["team"] == pytest.approx(0.5)


def test_replies_that_differ_in_length_compete():
    short, swapped = invoice(["2, 35, 70"]), invoice(["1, 9.5, 9.5", "2, 35, 70"])
    found = INVOICES.extract([short, short, short, invoice(), swapped, invoice()[:70]])
    assert (found.value, found.review) == (RIGHT, [])
    tied = Extractor(form(x=list[int])).extract([{"x": [1]}, {"x": [1]}, {"x": [1, 2]}])
    assert (tied.value.x, tied.review, tied.confidence["x"]) == ([1], ["x"], pytest.approx(0.66))


def test_a_draft_that_accounts_for_the_source_beats_one_that_is_only_consistent():
    invented = invoice(["1, 35, 35"], fee="null", total="35")
    assert INVOICES.extract({"a": invented, "b": invoice(total="58.5")}, SOURCE).value == RIGHT


def test_a_long_invoice_is_mended_from_its_source():
    rng = random.Random(0)
    lines = [
        (qty := rng.randint(1, 9), price := Decimal(rng.randint(100, 90000)) / 100, qty * price) for _ in range(50)
    ]
    total = sum(amount for _, _, amount in lines)
    source = "\n".join(f"No. {rng.randint(1000, 9999)}: {q} x ${p:,.2f} = ${a:,.2f}" for q, p, a in lines)
    said = [list(line) for line in lines]
    said[7][2] += 10
    said[31][1] += 1
    right, reply = (invoice([", ".join(map(str, line)) for line in each], "null", total) for each in (lines, said))
    found = INVOICES.extract(reply, f"{source}\nTotal ${total:,.2f}")
    assert (found.value, sorted(found.changed)) == (parsed(right), ["items[31].price", "items[7].amount"])


@pytest.mark.parametrize(
    ("rule", "total"),
    [
        ("sum(line.qty * line.price for line in items) + fee == total", "85.5"),
        ("sum(line.qty * line.price for line in items) * (1 + fee / 100) == total", "84.27"),
    ],
)
def test_sums_of_products_and_products_of_sums(rule, total):
    reply = chat(invoice(["«3 0.6|2 0.4», 35, 70", "1, 9.5, 9.5"], total=total))
    found = Extractor(Invoice, [rule]).extract(reply, SOURCE.replace("85.50", total))
    assert found.value == parsed(invoice(total=total))


def test_a_validator_that_fails_on_a_candidate_rejects_it():
    divides = model_validator(mode="after")(lambda self: self if 6 % self.x == 0 else None)
    model = create_model("Form", x=(int, ...), y=(int, None), __validators__={"divides": divides})
    found = Extractor(model).extract_all([chat('{"x": «0 0.6|3 0.4», "y": null}'), '{"x": 0}'])
    assert [each.value for each in found] == [model(x=3), None]


def test_a_number_that_the_rules_cannot_add_spoils_only_what_they_read():
    extractor = Extractor(form(a=Decimal, b=list[Decimal], name=str), ["sum(b) == a"])
    assert extractor.extract({"a": 3, "b": [1, 2], "name": "x"}, "1 and 2 and 4111111111111111111 make 3").review == []
    with pytest.warns(jw.JointwiseWarning, match="reply 0 that rules read are left for review"):
        (found,) = extractor.extract_all(['{"a": 1e200, "b": [1], "name": "x"}'])
    assert found.fields == {"name": "x"}


def tickets(size, seed):
    """A model that says 0.95 and is right 70% of the time, or says 0.999 and is right."""
    rng, replies, gold = random.Random(seed), [], []
    for _ in range(size):
        is_sure = rng.random() < 0.5
        chance = (0.999 if is_sure else 0.95) - rng.random() / 1e4
        replies.append(chat(f'{{"team": "«billing {chance}|shipping {1 - chance}»", "urgent": true}}'))
        gold.append(Ticket(team="billing" if is_sure or rng.random() < 0.7 else "shipping", urgent=True))
    return replies, gold


def test_fit_and_calibrate():
    extractor, (replies, gold), (others, their_gold) = Extractor(Ticket), tickets(150, 0), tickets(150, 1)
    doubtful = chat('{"team": "«billing 0.95|shipping 0.05»", "urgent": true}')
    assert extractor.extract(doubtful).review == []
    assert extractor.fit(replies, gold).extract(doubtful).confidence["team"] == pytest.approx(0.72, abs=0.1)
    with pytest.raises(jw.InputError, match="cannot also prove"):
        extractor.calibrate(replies, gold)
    extractor.calibrate(others, [each.model_dump() for each in their_gold], precision=0.95)
    assert extractor.extract(doubtful).review == ["team"]

    copy = pickle.loads(pickle.dumps(extractor))
    assert (copy.threshold, copy.extract(doubtful)) == (extractor.threshold, extractor.extract(doubtful))
    assert pickle.loads(pickle.dumps(copy.extract(doubtful))) == copy.extract(doubtful)
    with pytest.warns(jw.JointwiseWarning, match="at least 48"):
        assert copy.calibrate(others[:5], their_gold[:5]).extract(doubtful).review == ["team", "urgent"]


def test_a_fit_learns_which_model_to_trust():
    gold = [Ticket(team=team, urgent=urgent) for team, urgent in itertools.product(["billing", "shipping"], [0, 1])] * 5
    replies = [{"poor": {"team": "billing", "urgent": True}, "good": each.model_dump()} for each in gold]
    assert [each.value for each in Extractor(Ticket).fit(replies, gold).extract_all(replies)] == gold


def test_threads_and_batches_change_nothing():
    replies = [invoice(total=str(total)) for total in (85.5, 6, 70, 99)] * 3
    alone = [Extractor(Invoice, INVOICE_RULES).extract(reply, SOURCE) for reply in replies[:4]] * 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(pickle.dumps(INVOICES)).extract, replies, [SOURCE] * 12)) == alone
    assert INVOICES.extract_all(replies, [SOURCE] * 12) == alone
    with pytest.raises(jw.InputError, match="12 replies, but `sources` has 1"):
        INVOICES.extract_all(replies, [SOURCE])


@pytest.mark.parametrize(("with_source", "fewest"), [(False, 10), (True, 29)])
def test_real_replies(shared, with_source, fewest):
    with gzip.open(shared / "data/invoices/invoices.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    found = INVOICES.extract_all([row["large"] for row in rows], [row["text"] for row in rows] if with_source else None)
    right, kept = 0, []
    for each, row in zip(found, rows, strict=True):
        gold, ours = (
            {path: value for path, value in fields.items() if path not in ("start", "end")}
            for fields in (INVOICES.extract(row["gold"]).fields, each.fields)
        )
        right += ours == gold
        kept += [(path, value) in gold.items() for path, value in ours.items() if path not in each.review]
    assert right >= fewest
    assert len(kept) >= 154
    assert sum(kept) >= 0.85 * len(kept)
