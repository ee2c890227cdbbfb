"""Released weights, fitted decoders, results and taggers open whole."""

import json
import pickle
from pathlib import Path

import pytest
import stored_fits

import jointwise as jw

FOLDER = Path(__file__).parents[1] / "fixtures" / "fits2"
EXPECTED = json.loads((FOLDER / "answers.json").read_text())


def opened(kind, form):
    if form.endswith("json"):
        return jw.Decoder(stored_fits.schema(kind), weights=FOLDER / f"{kind}.{form}")
    return pickle.loads((FOLDER / f"{kind}.{form}").read_bytes())


@pytest.mark.filterwarnings("ignore:the stored threshold")
@pytest.mark.parametrize("form", ["fitted.json", "fitted.pickle", "calibrated.json", "calibrated.pickle"])
@pytest.mark.parametrize("kind", stored_fits.KINDS)
def test_a_released_decoder_keeps_its_weights_and_its_threshold(kind, form, tmp_path):
    decoder = opened(kind, form)
    assert decoder.weighting == "learned"
    assert decoder.threshold == (EXPECTED[kind]["threshold"] if "calibrated" in form else None)

    decoder.save_weights(tmp_path / "again.json")
    saved = json.loads((tmp_path / "again.json").read_text())
    released = json.loads((FOLDER / f"{kind}.fitted.json").read_text())
    for key in "fit", "decisions", "penalty_scales", "without_rules":
        assert saved.get(key) == released.get(key)

    if kind not in ("per_cell", "tokens"):  # a shortlist's answer may be none of its labels
        found = stored_fits.of_result(decoder.decode(stored_fits.records(kind, 6, 2)))
        assert found["labels"] == EXPECTED[kind]["decoded"]["labels"]
        assert found["objective"] == pytest.approx(EXPECTED[kind]["decoded"]["objective"])


@pytest.mark.parametrize("form", ["calibrated.json", "calibrated.pickle"])
@pytest.mark.parametrize(
    ("kind", "change"), [("one_root", "force"), ("tags", "tag O"), ("terms", "hierarchy"), ("per_cell", "shortlist")]
)
def test_a_promise_whose_meaning_changed_is_withdrawn_for_good(kind, change, form, tmp_path):
    with pytest.warns(jw.JointwiseWarning, match=f"{change}.*no longer promised"):
        decoder = opened(kind, form)
    decoder.save_weights(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text())["decide"]["precision"] is None
    reopened = jw.Decoder(decoder.schema, weights=tmp_path / "again.json")
    for each in decoder, reopened, pickle.loads(pickle.dumps(decoder)):
        assert each.threshold == EXPECTED[kind]["threshold"]
        assert "promise" not in each.evaluate(stored_fits.records(kind, 20, 3))


@pytest.mark.parametrize("form", ["calibrated.json", "calibrated.pickle"])
def test_a_promise_whose_meaning_is_the_same_stands(form):
    assert opened("two_roots", form).evaluate(stored_fits.records("two_roots", 20, 3))["promise"]["promised"] == 0.9


@pytest.mark.parametrize("form", ["calibrated.json", "calibrated.pickle"])
def test_an_old_promise_is_not_repeated_for_tokens(form):
    decoder, records = opened("tokens", form), stored_fits.records("tokens", 20, 3)
    with pytest.warns(jw.JointwiseWarning, match="shortlist.*no longer promised"):
        decoder.decide(records)
    with pytest.warns(jw.JointwiseWarning, match="shortlist.*no longer promised"):
        assert "promise" not in decoder.evaluate(records)


def test_an_old_promise_stands_under_hard_rules_only_if_they_force_nothing():
    keys, weights = stored_fits.KINDS["two_roots"][0], FOLDER / "two_roots.calibrated.json"
    free = jw.Decoder(jw.Schema.from_dict(keys | {"rules": ["leaf != 'dog'"]}), weights=weights)
    assert "promise" in free.evaluate(stored_fits.records("two_roots", 20, 3))
    with pytest.warns(jw.JointwiseWarning, match="force"):
        jw.Decoder(jw.Schema.from_dict(keys | {"rules": ["leaf != 'oak'"]}), weights=weights)


@pytest.mark.parametrize("kind", ["one_root", "tags", "terms", "per_cell"])
def test_a_new_promise_is_told_from_an_old_one(kind, tmp_path):
    decoder = opened(kind, "fitted.json").calibrate(stored_fits.records(kind, 400, 1), precision=0.6)
    decoder.save_weights(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text())["version"] == 3
    for each in jw.Decoder(decoder.schema, weights=tmp_path / "new.json"), pickle.loads(pickle.dumps(decoder)):
        assert each.evaluate(stored_fits.records(kind, 20, 3))["promise"]["promised"] == 0.6


def test_weights_of_version_3_keep_their_promise():
    decoder = jw.Decoder(stored_fits.schema("tags"), weights=FOLDER.parent / "format3" / "weights.json")
    assert decoder.evaluate(stored_fits.records("tags", 20, 3))["promise"]["promised"] == 0.8


@pytest.mark.parametrize("kind", stored_fits.KINDS)
def test_a_released_result_keeps_its_values(kind):
    result = opened(kind, "result.pickle")
    for each in result, pickle.loads(pickle.dumps(result)):
        assert stored_fits.of_result(each) == EXPECTED[kind]["decided"]


def test_a_released_tagger_gives_its_entities():
    import transformers

    from jointwise.transformers import EntityTagger

    if transformers.__version__ != EXPECTED["tagger"]["transformers"]:
        pytest.skip("the pickle holds a model, which only its own release of transformers is sure to open")
    tagger = opened("tagger", "pickle")
    rebuilt = EntityTagger(tagger.model, tagger.tokenizer, weights=FOLDER / "tagger.json")
    wanted = [
        [entity | {"score": pytest.approx(entity["score"], abs=1e-4)} for entity in entities]
        for entities in EXPECTED["tagger"]["entities"]
    ]
    for each in tagger, rebuilt, pickle.loads(pickle.dumps(tagger)):
        assert each(stored_fits.TEXTS) == wanted


def test_an_old_promise_under_rules_that_do_not_compile_is_withdrawn(tmp_path):
    seats = {"seat": jw.Decision(labels=range(14), over=["guest"])}
    decoder = jw.Decoder(jw.Schema(decisions=seats, axes={"guest": 14}, rules=["all_different(seat)"]))
    decoder.threshold = 0.5
    decoder.save_weights(tmp_path / "weights.json")
    stored = json.loads((tmp_path / "weights.json").read_text())
    stored["decide"] |= {"precision": 0.9, "confidence": 0.9}
    (tmp_path / "weights.json").write_text(json.dumps(stored))
    with pytest.warns(jw.JointwiseWarning, match="do not compile.*no longer promised"):
        assert jw.Decoder(decoder.schema, weights=tmp_path / "weights.json").threshold == 0.5
