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


@pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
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
