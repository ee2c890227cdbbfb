"""Rules across rows, judged by brute force on small tables, and by one whole integer program on larger ones."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from conformance import seeds
from helpers import schema_of, tree_schema
from oracle import Oracle
from worlds import World

import jointwise as jw
from jointwise.app.streaming import tied
from jointwise.decoding.across import groups, table, ties, units
from jointwise.engines.flow.quotas import Quotas
from jointwise.engines.prices import search
from jointwise.engines.prices.pooled import PoolRelaxation

TEAM = {"team": {"labels": ["a", "b"]}}
QUOTA = {"name": "quota", "across": "all", "then": 'sum(team[r] == "a" for r in rows) <= 1'}
TICKETS = {"team": np.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]])}


class Tickets(World):
    """A few rows, with rules of their own and across them."""

    def build(self):
        self.decisions = {"team": {"labels": ["a", "b", "c"]}, "urgent": {"labels": ["no", "yes"]}}
        if self.rng.random() < 0.2:
            self.extra["factors"] = {"both": {"between": "team, urgent"}}

    def factor_sizes(self, name, record):
        return [3, 2]

    def count(self):
        term = self.pick(
            'team[r] == "a"',
            'team[r] != "b"',
            'urgent[r] == "yes"',
            'team[r] == "b" and urgent[r] == "yes"',
            'given.hours[r] * (team[r] == "c")',
            '(team[r] == "a") - (urgent[r] == "no") + 1',
        )
        return f"sum({term} for r in rows{self.pick('', '', ' if given.hours[r] > 1')})"

    def atoms(self):
        return [
            "all(team[r] == team[0] for r in rows)",
            "all_different(team[r] for r in rows)",
            'all(urgent[r] != urgent[r + 1] or team[r] == "a" for r in rows)',
            f"{self.count()} != 1",
        ]

    def across(self):
        bound = f"{self.pick('<=', '<=', '>=', '==')} {self.pick(1, 1, 2, 'len(rows) // 2')}"
        rule = self.pick(
            {"then": f"{self.count()} {bound}"},
            {"then": f"1 <= {self.count()} <= 2"},
            {"then": f"{self.count()} <= {self.count()}"},
            {"for": "l in labels(team)", "then": f"sum(team[r] == l for r in rows) {bound}"},
        )
        rule |= self.pick({}, {}, {"penalty": self.penalty()}, {"penalty": self.penalty(), "per": "unit"})
        rule = self.pick(rule, rule, self.rule(self.formula(0), self.pick("plain", "negated", "soft", "conditional")))
        return rule | {"across": self.pick("all", "given.desk", "given.day", ["given.desk", "given.day"])}

    def own_rules(self):
        own = {"if": 'team == "c"', "then": 'urgent == "yes"'}
        return self.pick([], [own], [own | {"penalty": 0.7}], [own | {"where": "given.hours > 1"}])

    def record(self):
        given = {"desk": self.pick("x", "y"), "day": self.pick(1, 2), "hours": self.pick(1, 2, 3)}
        return {"scores": {"team": self.cell("team"), "urgent": self.cell("urgent", null=0.1)}, "given": given}


def judge(schema, records):
    """A function from an answer for each row to their total, and each row's own oracle."""
    across = [rule for rule in schema["rules"] if "across" in rule]
    own = [rule for rule in schema["rules"] if "across" not in rule]
    own = [{"if": f"{r['where']} and {r['if']}", "then": r["then"]} if "where" in r else r for r in own]
    stacked = {name: spec | {"over": ["rows"]} for name, spec in schema["decisions"].items()}
    groups = []
    for rule in across:
        by = [] if rule["across"] == "all" else np.atleast_1d(rule["across"]).tolist()
        keys = [[record["given"][fact.removeprefix("given.")] for fact in by] for record in records]
        for rows in {tuple(row for row, other in enumerate(keys) if other == key) for key in keys}:
            whole = {
                part: {name: [records[row][part][name] for row in rows] for name in names}
                for part, names in (("scores", stacked), ("given", records[0]["given"]))
            }
            oracle = Oracle({"decisions": stacked, "rules": [rule]}, whole)
            oracle.labels["team"] = stacked["team"]["labels"]
            groups.append((rows, oracle))

    def charged(answers):
        total = 0
        for rows, oracle in groups:
            cells = {(name, at): label for at, row in enumerate(rows) for (name,), label in answers[row].items()}
            if (paid := oracle.penalty(cells)) is None:
                return math.inf
            total += paid
        return total

    return charged, [Oracle(schema | {"rules": own}, record) for record in records]


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
@pytest.mark.parametrize("way", ["written out", "batched", "tallied", "priced"])
def test_the_best_table_is_that_of_brute_force(way, monkeypatch):
    monkeypatch.setattr(ties, "LARGE", 200 if way in ("written out", "batched") else 1)
    monkeypatch.setattr(table, "_WORTH_A_BATCH", 1 if way == "batched" else 16)
    if way == "priced":
        monkeypatch.setattr(Quotas, "bid", lambda *_: None)
        monkeypatch.setattr(search, "_FIRST_DOUBTS", 1)
        monkeypatch.setattr(search, "_DOUBTS_A_SUM", 0)
    for rng in seeds():
        world = Tickets(rng)
        schema = world.schema([*world.own_rules(), *(world.across() for _ in range(rng.choice([1, 1, 2])))])
        records = world.records(rng.choice([3, 4]))
        result = jw.Decoder(jw.Schema.from_dict(schema)).decode(records)
        charged, oracles = judge(schema, records)
        options = [[(a, worth) for a in each.answers() if (worth := each.score(a)) > -math.inf] for each in oracles]
        best = -math.inf
        for chosen in sorted(itertools.product(*options), key=lambda each: -sum(worth for _, worth in each)):
            answers, worths = zip(*chosen, strict=True)
            best = max(best, sum(worths) - charged(answers)) if sum(worths) > best else best
        assert ("infeasible" in result.status) == (best == -math.inf), (schema, records)
        if best > -math.inf:
            answers = [oracle.answer_of(result, row) for row, oracle in enumerate(oracles)]
            assert set(result.status) == {"optimal"}
            assert result.objective == pytest.approx([each.score(a) for each, a in zip(oracles, answers, strict=True)])
            assert result.objective.sum() - charged(answers) == pytest.approx(best), (schema, records)
            own = sum(each.penalty(answer) for each, answer in zip(oracles, answers, strict=True))
            assert sum(each.cost for row in result.broken for each in row) == pytest.approx(own + charged(answers))


def joint_answers(schema, records):
    """Each row's oracle, and every valid table as (its objective, an answer for each row), best first."""
    charged, oracles = judge(schema, records)
    options = [[(a, worth) for a in each.answers() if (worth := each.score(a)) > -math.inf] for each in oracles]
    tables = [zip(*chosen, strict=True) for chosen in itertools.product(*options)]
    scored = [(sum(worths) - charged(answers), answers) for answers, worths in tables]
    return oracles, sorted((each for each in scored if each[0] > -math.inf), key=lambda each: -each[0])


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
def test_tied_rows_have_the_probabilities_of_brute_force():
    for rng in seeds():
        world = Tickets(rng)
        rules = [world.across() | {"across": "all"}, *(world.across() for _ in range(rng.choice([0, 0, 1])))]
        schema, records = world.schema([*world.own_rules(), *rules]), world.records(3)
        oracles, tables = joint_answers(schema, records)
        decoder = jw.Decoder(jw.Schema.from_dict(schema))
        marginals, result = decoder.marginals(records)["team"], decoder.decode(records, probability=True, margin=True)
        if not tables:
            assert np.isnan(marginals).all()
            assert set(result.status) == {"infeasible"}
            continue
        objectives = np.array([objective for objective, _ in tables])
        chances = np.exp(objectives - np.logaddexp.reduce(objectives))
        teams = np.array([[answer["team",] for answer in answers] for _, answers in tables])
        wanted = np.tensordot(chances, teams[:, :, None] == np.array(["a", "b", "c"]), 1)
        np.testing.assert_allclose(marginals, wanted, atol=1e-6, err_msg=str((schema, records)))
        assert result.probability == pytest.approx([chances[0]] * 3)
        assert result.margin[0] == pytest.approx(objectives[0] - objectives[1] if len(tables) > 1 else math.inf)

        ranks = decoder.top_k(records, 3, probability=True)
        assert ranks[0].probability == pytest.approx(chances[:3])
        for rank in range(len(ranks[0])):
            found = tuple(oracle.answer_of(own, rank) for oracle, own in zip(oracles, ranks, strict=True))
            assert next(worth for worth, answers in tables if answers == found) == pytest.approx(objectives[rank])

        decided = decoder.decide(records, threshold=0.5)
        for row, label in enumerate(decided.labels["team"]):
            assert label is None or wanted[row, "abc".index(label)] >= 0.5 - 1e-9
        draws = decoder.sample(records, 2)
        drawn = tuple(oracle.answer_of(own, 1) for oracle, own in zip(oracles, draws, strict=True))
        assert drawn in [answers for _, answers in tables]


def photos(listings, seed):
    """Three photos of each listing share its team. The model is three times too sure, and leans to a."""
    rng = np.random.default_rng(seed)
    gold = rng.integers(2, size=listings).repeat(3)
    logits = np.column_stack([np.zeros(len(gold)), 3 * rng.normal(gold - 0.5, 1) - 2])
    order = rng.permutation(len(gold))
    return {"team": logits[order]}, {"team": np.array(["a", "b"])[gold][order]}, {"listing": order // 3}


AGREE = {"across": "given.listing", "then": "all(team[r] == team[0] for r in rows)"}
LOGITS = {"team": {"labels": ["a", "b"], "input": "logits"}}


def test_groups_are_fitted_calibrated_and_evaluated_as_examples():
    scores, gold, given = photos(400, 0)
    decoder = jw.Decoder(schema_of(LOGITS, AGREE)).fit(scores, gold, given=given, metric="log_loss")
    fitted = decoder._runtime.weighting.learned.by_decision["team"]
    assert fitted.scale == pytest.approx(1 / 3, rel=0.25)
    assert decoder._runtime.weighting.learned.notes["examples"] == 400

    scores, gold, given = photos(400, 1)
    decoder.calibrate(scores, gold, precision=0.9, given=given)
    scores, gold, given = photos(400, 2)
    labels = np.array(decoder.decide(scores, given=given).labels["team"])
    answered = labels != None  # noqa: E711
    assert answered.mean() > 0.3
    assert np.mean(labels[answered] == gold["team"][answered]) > 0.88
    losses = decoder.evaluate(scores, gold, given=given)["probabilities"]
    assert losses["jointly"]["log_loss"] < 0.8 * losses["alone"]["log_loss"]


def test_rows_that_agree_are_one_piece_of_evidence_for_a_promise():
    scores, gold = {"team": np.tile([5.0, 0.0], (600, 1))}, {"team": ["a"] * 600}
    decoder = jw.Decoder(schema_of(LOGITS, AGREE))
    assert decoder.calibrate(scores, gold, given={"listing": np.arange(600) // 2}).threshold < 1
    with pytest.warns(jw.JointwiseWarning, match="6 rows cannot prove"):
        assert decoder.calibrate(scores, gold, given={"listing": np.arange(600) // 100}).threshold == math.inf


def test_a_group_too_large_to_sum_has_labels_and_no_probabilities(monkeypatch):
    monkeypatch.setattr(units, "MOST_SCORES_A_UNIT", 5)
    scores = {"team": np.array([[0.9, 0.1], [0.4, 0.6], [0.7, 0.3], [0.2, 0.8], [0.5, 0.5]])}
    decoder, given = jw.Decoder(schema_of(TEAM, AGREE)), {"listing": [1, 2, 1, 2, 1]}
    with pytest.warns(jw.JointwiseWarning, match="probabilities of row 0, row 2, row 4 could not"):
        result = decoder.decode(scores, given=given, probability=True)
    assert list(result.labels["team"]) == list("ababa")
    np.testing.assert_allclose(result.probability, [np.nan, 6 / 7, np.nan, 6 / 7, np.nan])
    with pytest.warns(jw.JointwiseWarning, match="could not"):
        assert list(decoder.decide(scores, given=given).labels["team"]) == [None, "b", None, "b", None]
    with pytest.raises(jw.TooLargeError, match="too many for the top k"):
        decoder.top_k(scores, 2, given=given)


def test_spans_of_tied_rows_have_their_joint_probability():
    tags = {"tag": {"labels": ["O", "B-X", "I-X"], "over": ["t"]}}
    once = {"across": "all", "then": 'sum(tag[r, 0] == "B-X" for r in rows) <= 1'}
    scores = {"tag": np.array([[[0.2, 0.8, 0]], [[0.5, 0.5, 0]]])}
    first, second = jw.Decoder(schema_of(tags, "bio(tag)", once)).decode(scores).spans("tag")
    assert (first[0].probability, second) == (pytest.approx(0.4 / 0.6), [])


@pytest.mark.parametrize("options", [["decide", "--threshold", "0.8"], ["decode", "--top-k", "2"]])
def test_the_command_gives_tied_rows_what_python_does(options, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(tied, "SCORES_A_BIN", 16)
    scores, _, given = photos(12, 0)
    (tmp_path / "schema.json").write_text(json.dumps({"version": 1, "decisions": LOGITS, "rules": [AGREE]}))
    frame = pd.DataFrame({"team.a": scores["team"][:, 0], "team.b": scores["team"][:, 1], **given})
    frame.to_csv(tmp_path / "scores.csv", index_label="id")
    files = tmp_path / "schema.json", tmp_path / "scores.csv", "-o", tmp_path / "out.csv"
    assert cli(options[0], *files, *options[1:])[0] == 0
    decoder = jw.Decoder(schema_of(LOGITS, AGREE))
    results = [decoder.decide(frame, 0.8)] if options[0] == "decide" else decoder.top_k(frame, 2)
    wanted = [label or "" for result in results for label in result.labels["team"]]
    assert list(pd.read_csv(tmp_path / "out.csv", keep_default_na=False)["team"]) == wanted


def test_an_answer_against_a_rule_across_rows_does_not_go_out(monkeypatch):
    solve = table.TiedTable.solve
    monkeypatch.setattr(
        table.TiedTable, "solve", lambda self, *given: solve(self, *given)._replace(codes=self.alone_codes())
    )
    with pytest.warns(jw.JointwiseWarning, match="breaks a hard rule"):
        assert set(jw.Decoder(schema_of(TEAM, QUOTA)).decode(TICKETS).status) == {"unknown"}


AGREEING = {
    "one of two free decisions": ([], ["team"]),
    "one of two linked decisions": ([{}], ["team"]),
    "both linked decisions": ([{}], ["team", "urgent"]),
    "one, with a soft rule": ([{"penalty": 0.7}], ["urgent"]),
    "both, with a soft rule": ([{"penalty": 0.7}], ["team", "urgent"]),
}


@pytest.mark.parametrize("case", AGREEING)
@pytest.mark.parametrize("spelling", ["all({0}[r] == {0}[0] for r in rows)", "all({0}[r] == {0}[r - 1] for r in rows)"])
def test_rows_that_only_agree_get_the_answers_of_the_rule_written_out(case, spelling):
    own, agreed = AGREEING[case]
    decisions = {"team": {"labels": ["a", "b", "c"]}, "urgent": {"labels": ["no", "yes"]}}
    rules = [{"if": 'team == "c"', "then": 'urgent == "yes"'} | keys for keys in own]
    rules += [{"across": "given.desk", "then": spelling.format(name)} for name in agreed]
    idle = {"across": "given.desk", "then": 'team[0] != "c" or team[0] != "b"'}  # it holds, but is no agreement
    rng = np.random.default_rng(0)
    scores = {"team": rng.dirichlet([1] * 3, 90), "urgent": rng.dirichlet([1] * 2, 90)}
    pins = {"team": rng.choice([None, "a", "c"], 90, p=[0.6, 0.2, 0.2])}
    extras = {"given": {"desk": rng.geometric(0.1, 90)}, "pins": pins}
    ours, written = (
        jw.Decoder(schema_of(decisions, *each)).decode(scores, **extras) for each in (rules, [*rules, idle])
    )
    assert set(ours.status) == {"optimal", "infeasible"} or "team" not in agreed
    assert ours.status.tolist() == written.status.tolist()
    np.testing.assert_allclose(ours.objective, written.objective)


@pytest.mark.parametrize("size", [3, 300])
def test_weights_may_be_decimals_and_are_exact(size):
    rule = {"across": "all", "then": 'sum(given.cost[r] * (team[r] == "a") for r in rows) <= 0.3'}
    scores, costs = np.array([[0.9, 0.1]] * size), [0.1, 0.2, *[0.25] * (size - 2)]
    result = jw.Decoder(schema_of(TEAM, rule)).decode({"team": scores}, given={"cost": costs})
    assert result.labels["team"].tolist() == ["a", "a", *"b" * (size - 2)]


LARGER = {
    "quotas": [{"for": "l in labels(leaf)", "then": "70 <= sum(leaf[r] == l for r in rows) <= 90"}],
    "a budget": [{"then": 'sum(given.cost[r] * (leaf[r] == "cat") for r in rows) <= 150'}],
    "two levels": [
        {"then": 'sum(top[r] == "plant" for r in rows) >= 150'},
        {"then": 'sum(leaf[r] == "dog" for r in rows) >= 2 * sum(leaf[r] == "cat" for r in rows)'},
    ],
    "a fine": [{"for": "l in labels(leaf)", "then": "sum(leaf[r] == l for r in rows) <= 72", "penalty": 3}],
    "soft groups under a budget": [
        {"then": 'sum(given.cost[r] * (leaf[r] == "cat") for r in rows) <= 150'},
        {"across": "given.listing", "then": 'top[0] == "animal" and top[0] == "plant"', "penalty": 50},
    ],
    "groups under a quota": [
        {"then": 'sum(leaf[r] == "oak" for r in rows) <= 30'},
        {"across": "given.listing", "then": "all(top[r] == top[0] for r in rows)"},
    ],
}


def larger(case, size=240, **options):
    rng = np.random.default_rng(0)
    scores = {"top": rng.dirichlet([1, 1], size), "leaf": rng.dirichlet([1, 1, 1], size)}
    given = {"cost": rng.integers(1, 9, size), "listing": rng.integers(size // 3, size=size)}
    rules = [{"across": "all"} | rule for rule in LARGER[case]]
    return jw.Decoder(tree_schema(rules=rules), **options).decode(scores, given=given)


def total(result):
    return result.objective.sum() - sum(each.cost for row in result.broken for each in row)


@pytest.mark.parametrize("case", LARGER)
def test_prices_and_flows_agree_with_the_whole_integer_program(case, monkeypatch):
    ours = larger(case)
    monkeypatch.setattr(ties, "LARGE", 1000)
    whole = larger(case, engine="ilp")
    assert set(ours.status) == set(whole.status) == {"optimal"}
    assert total(ours) == pytest.approx(total(whole))
    assert not ours.gap.any()


def test_a_search_that_is_stopped_gives_a_valid_answer_and_a_true_gap(monkeypatch):
    best, among = larger("a budget"), PoolRelaxation.among

    def stopped(self, codes, doubts):
        return among(self, codes, doubts[:3])._replace(status=1)

    monkeypatch.setattr(PoolRelaxation, "among", stopped)
    result = larger("a budget")
    assert set(result.status) == {"feasible"}
    assert total(result) <= total(best) <= total(result) + result.gap[0] < total(result) + 5


def test_a_quota_displaces_the_rows_that_lose_least_and_says_so():
    decoder = pickle.loads(pickle.dumps(jw.Decoder(schema_of(TEAM, QUOTA))))
    for _ in range(3):  # a repeated call takes no short cut past the rule
        assert decoder.decode(TICKETS).labels["team"].tolist() == ["a", "b", "b"]
    found = decoder.explain(TICKETS, example=1, why_not={"team": "a"})
    across = found.to_dict()["across"]
    assert [(each["rule"], each["group"]) for each in across["displaced_by"]] == [("quota", {})]
    assert (across["loss"], across["price"]) == pytest.approx((math.log(4), math.log(9)))
    assert found.changes[0]["forced_by"] == ["quota"]
    assert found.to_dict()["why_not"]["cost"] == pytest.approx(math.log(9 / 4))
    assert "would cost the other rows 2.197" in repr(found)


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("weight", [1, 2])
def test_a_quota_that_cannot_be_met_names_its_rule_and_group(size, weight):
    then = f'sum({weight} * (team[r] == "a") for r in rows) >= given.wanted[0]'
    decoder = jw.Decoder(schema_of(TEAM, {"name": "enough", "across": "given.desk", "then": then}))
    scores = {"team": np.tile([0.3, 0.7], (2 * size, 1))}
    given = {"desk": ["north", "south"] * size, "wanted": [1, weight * size + 1] * size}
    assert decoder.decode(scores, given=given).status.tolist() == ["optimal", "infeasible"] * size
    assert decoder.explain(scores, given=given, example=1).conflict == ["enough (desk = 'south')"]


def test_rows_may_differ_in_length_and_in_their_labels():
    decisions = {"tag": {"labels": ["O", "X"], "over": ["token"]}, "entity": {"labels": "per-example"}}
    rules = ['sum(tag[r, t] == "X" for r in rows for t in token) <= 1', "all_different(entity)"]
    records = [
        {"scores": {"tag": [[0.4, 0.6]], "entity": {"p": 0.6, "q": 0.4}}},
        {"scores": {"tag": [[0.3, 0.7], [0.1, 0.9]], "entity": {"s": 0.1, "p": 0.9}}},
        {"scores": {"tag": [], "entity": {"t": 0.8, "u": 0.2}}},
    ]
    result = jw.Decoder(schema_of(decisions, *({"across": "all", "then": then} for then in rules))).decode(records)
    assert result.labels["tag"] == [["O"], ["O", "X"], []]
    assert result.labels["entity"].tolist() == ["q", "p", "t"]


def test_one_to_one_is_two_rules():
    once = 'sum(match[r] == "yes" for r in rows) <= 1'
    rules = [jw.Rule(across=f"given.{side}", then=once) for side in ("left", "right")]
    schema = jw.Schema(decisions={"match": jw.Decision(labels=["no", "yes"])}, rules=rules)
    yes, given = np.array([0.9, 0.85, 0.8, 0.05]), {"left": list("aabb"), "right": list("xyxy")}
    result = jw.Decoder(schema).decode({"match": np.column_stack([1 - yes, yes])}, given=given)
    assert result.codes["match"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (QUOTA | {"across": "desk"}, "a fact such as `given.listing`"),
        (QUOTA | {"then": 'team == "a"'}, r"write team\[rows\]"),
        (QUOTA | {"if": "given.open"}, r"write given.open\[r\]"),
        (QUOTA | {"then": 'team[0] == "z"'}, "unknown team label"),
    ],
)
def test_a_faulty_rule_is_refused_at_load(rule, message):
    with pytest.raises(jw.SchemaError, match=message):
        schema_of(TEAM, rule)


def test_what_cannot_be_done_is_refused(monkeypatch):
    decoder = jw.Decoder(schema_of(TEAM, QUOTA | {"across": "given.desk"}))
    for given, message in (
        ({}, "needs the fact 'desk'"),
        ({"desk": ["x", None, "x"]}, "row 1: the fact 'desk' is empty"),
    ):
        with pytest.raises(jw.InputError, match=message):
            decoder.decode(TICKETS, given=given)
    decoder = jw.Decoder(schema_of(TEAM, QUOTA))
    monkeypatch.setattr(groups, "MOST_SCORES", 5)
    with pytest.raises(jw.TooLargeError, match="decoded at once"):
        decoder.decode(TICKETS)


def test_evaluate_judges_the_answers_under_the_rule():
    figures = jw.Decoder(schema_of(TEAM, QUOTA)).evaluate(TICKETS, {"team": ["a", "b", "b"]})
    assert figures["methods"]["log"]["accuracy"] == 1


@pytest.mark.parametrize("rows", [3, ties.LARGE + 1])
@pytest.mark.parametrize("form", ["records", "columns"])
def test_a_quota_on_a_term_with_no_score_holds_through_the_terms_below_it(form, rows):
    quota = jw.Rule(across="all", then='sum(label[r, "pet"] for r in rows) <= 1')
    schema = jw.Schema(
        hierarchy=jw.Hierarchy(paths=["pet > cat", "pet > dog", "oak"], kind="multi-label"), rules=[quota]
    )
    chances = np.tile([0.8, 0.7, 0.6], (rows, 1))
    chances[1, 0] = 0.9
    if form == "records":
        scores = [{"scores": {"label": {"cat": cat, "dog": dog}}} for cat, dog, _ in chances[:-1]]
        result = jw.Decoder(schema).decode([*scores, {"scores": {"label": {"oak": 0.6}}}])
        pets = [bool(labels.get("pet")) for labels in result.labels["label"]]
    else:
        result = jw.Decoder(schema).decode({"label": chances}, labels={"label": ["cat", "dog", "oak"]})
        pets = result.labels["label"][:, :2].astype(bool).any(axis=1)
    assert np.flatnonzero(pets).tolist() == [1]
    assert set(result.status) == {"optimal"}


def test_a_whole_number_is_one_group_however_it_is_typed():
    decoder = jw.Decoder(schema_of(TEAM, QUOTA | {"across": "given.day"}))
    assert decoder.decode(TICKETS, given={"day": [1, 1.0, "mon"]}).labels["team"].tolist() == ["a", "b", "a"]
