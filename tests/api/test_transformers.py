"""The entity tagger, on a tiny model that looks each token up."""

import pickle

import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import BertConfig, BertForTokenClassification, PreTrainedTokenizerFast, pipeline
from transformers.modeling_outputs import TokenClassifierOutput

import jointwise as jw
from jointwise.transformers import EntityTagger

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
CHANCES = {
    "Ada": [0.6, 0.37, 0.01, 0.01, 0.01],
    "Love": [0.05, 0.03, 0.9, 0.01, 0.01],
    "##lace": [0.01, 0.01, 0.01, 0.96, 0.01],
    "Paris": [0.01, 0.01, 0.01, 0.96, 0.01],
}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "in", ".", "##.", *CHANCES]


class Lookup(BertForTokenClassification):
    def forward(self, input_ids, **_):
        assert input_ids.shape[1] <= self.config.max_position_embeddings
        assert (input_ids[:, 0] == 2).all()
        table = torch.tensor([CHANCES.get(token, [0.96, 0.01, 0.01, 0.01, 0.01]) for token in VOCABULARY])
        return TokenClassifierOutput(logits=table.log()[input_ids])


def parts(splitter=pre_tokenizers.BertPreTokenizer, labels=TAGS):
    tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(VOCABULARY)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer, tokenizer.post_processor = (
        splitter(),
        processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
    )
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=16, id2label=dict(enumerate(labels)), **sizes
    )
    return Lookup(config), PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]")


def words(entities):
    return [(entity["entity_group"], entity["word"]) for entity in entities]


@pytest.mark.parametrize("splitter", [pre_tokenizers.BertPreTokenizer, pre_tokenizers.WhitespaceSplit])
def test_entities_are_well_formed_and_whole(splitter):
    tagger, text = pickle.loads(pickle.dumps(EntityTagger(*parts(splitter)))), " Ada  Lovelace in Paris."
    person, place = tagger(text)
    assert words([person, place]) == [("PER", "Ada  Lovelace"), ("LOC", "Paris")]
    assert (person["start"], person["end"], round(person["score"], 2)) == (1, 14, 0.78)
    assert tagger([text, "", " ", ["in", "Paris", "."]]) == [
        [person, place],
        [],
        [],
        [place | {"start": 3, "end": 8, "score": pytest.approx(place["score"], abs=1e-3)}],
    ]
    assert tagger([]) == []


@pytest.mark.parametrize(
    "expected",
    [
        "Dr.| C| H| Douglas|'|s| U.S.| firm|,| AT&T| Inc.|,| left| Paris|.",
        "O'Brien| (|anti-war|)| paid| 1,000.50| to| Amazon.com|.| Then| l|'|Italie|.|Now| e.g.| 北|京|-|上|海",
    ],
)
def test_words_are_those_of_a_corpus(expected):
    words, text = [word.strip() for word in expected.split("|")], expected.replace("|", "").replace("C H", "C. H.")
    (model, tokenizer), rule = parts(), jw.Rule(for_="i in word", then="tag[i] == 'B-LOC'")
    tokenizer.backend_tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    assert [entity["word"] for entity in EntityTagger(model, tokenizer, [rule])(text)] == words


def test_the_dictionaries_are_the_pipelines():
    model, tokenizer = parts()
    (ours,), (theirs,) = (
        EntityTagger(model, tokenizer)("in Paris"),
        pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="simple")("in Paris"),
    )
    assert ours == theirs | {"score": pytest.approx(theirs["score"], abs=0.03)}


@pytest.mark.parametrize("shift", range(4))
def test_a_long_text_is_one_sequence(shift):
    entities = EntityTagger(*parts(), batch_size=3)("in " * shift + "Ada Lovelace in Paris . " * 30)
    assert words(entities) == [("PER", "Ada Lovelace"), ("LOC", "Paris")] * 30


def test_more_rules():
    rules = [jw.Rule(for_="i in word", where="given.words[i] == 'Paris'", then="tag[i] == 'B-PER'")]
    (entity,) = EntityTagger(*parts(), rules)("in Paris")
    assert words([entity]) == [("PER", "Paris")]
    with pytest.raises(jw.InputError, match="text 1: no tags keep all the rules"):
        EntityTagger(*parts(), ["len(word) < 2 or tag[0] == 'I-PER'"])(["Paris", "in Paris"])


def test_a_fit_takes_entities_or_tags():
    texts, gold = (
        ["Ada in Paris", ["in", "Ada"]] * 15,
        [
            [{"entity_group": "PER", "start": 0, "end": 3}, {"entity_group": "LOC", "start": 7, "end": 12}],
            ["O", "B-PER"],
        ]
        * 15,
    )
    tagger = EntityTagger(*parts())
    assert words(tagger("Ada")) == []
    assert words(tagger.fit(texts, gold)("Ada")) == [("PER", "Ada")]
    assert tagger.evaluate(texts, gold)["methods"]["learned"]["span_f1"] == 1
    with pytest.raises(jw.InputError, match="text 0: the model has no tag B-ORG"):
        tagger.fit(["Ada"], [[{"entity_group": "ORG", "start": 0, "end": 3}]])


def test_labels_that_are_not_tags():
    with pytest.raises(jw.InputError, match="id2label"):
        EntityTagger(*parts(labels=[f"LABEL_{at}" for at in range(5)]))
    assert words(EntityTagger(*parts(labels=[*TAGS[:3], "[PAD]", "X"]))("Ada Lovelace in Paris")) == [
        ("PER", "Ada Lovelace")
    ]


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        (None, "the gold of each"),
        ([None], "text 0: it must be a list"),
        ([[{"entity_group": "LOC", "start": "0", "end": "5"}]], "text 0: `start` and `end` are numbers"),
    ],
)
def test_gold_of_the_wrong_type_gets_a_message(gold, message):
    with pytest.raises(jw.InputError, match=message):
        EntityTagger(*parts()).evaluate(["Paris"], gold)
