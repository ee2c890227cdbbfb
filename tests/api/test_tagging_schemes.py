"""Taggers of every scheme, limit and tokenizer, on tiny models that look each token up."""

import pickle

import pytest
import torch
from helpers import schema_of
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertForTokenClassification, PreTrainedTokenizerFast
from transformers.modeling_outputs import TokenClassifierOutput

import jointwise as jw
from jointwise.transformers import EntityTagger

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
IOB1 = {"Ngozi": "I-PER", "Okonjo": "I-PER", "Lagos": "I-LOC"}
BIO = {"Ngozi": "B-PER", "Okonjo": "I-PER", "Lagos": "B-LOC"}
TEXT, ENTITIES = "Ngozi Okonjo lives in Lagos", [("PER", "Ngozi Okonjo"), ("LOC", "Lagos")]


class Lookup(BertForTokenClassification):
    def forward(self, input_ids, **_):
        self.widest = max(getattr(self, "widest", 0), input_ids.shape[1])
        return TokenClassifierOutput(logits=self.table[input_ids])


def model_for(vocabulary, tags, labels):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    model = Lookup(BertConfig(vocab_size=len(vocabulary), id2label=dict(enumerate(labels)), **sizes))
    model.table = 5 * torch.eye(len(labels))[[labels.index(tags.get(token, labels[0])) for token in vocabulary]]
    return model


def parts(tags, labels=TAGS, others=0):
    vocabulary = ["[UNK]", *tags, *(f"word{number}" for number in range(others))]
    tokenizer = Tokenizer(models.WordLevel({token: at for at, token in enumerate(vocabulary)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return model_for(vocabulary, tags, labels), PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]")


def words(entities):
    return [(entity["entity_group"], entity["word"]) for entity in entities]


@pytest.mark.parametrize(
    ("tags", "labels", "scheme"),
    [
        (BIO, TAGS, "bio"),
        (IOB1, TAGS, "iob1"),
        (IOB1, ["O", "I-PER", "B-LOC", "I-LOC"], "iob1"),
        (IOB1, ["O", "I-PER", "I-LOC"], "iob1"),
    ],
)
def test_the_scheme_is_told_from_the_labels_and_the_models_tags(tags, labels, scheme):
    tagger = pickle.loads(pickle.dumps(EntityTagger(*parts(tags, labels))))
    assert (tagger.scheme, words(tagger(TEXT))) == (scheme, ENTITIES)
    assert min(entity["score"] for entity in tagger(TEXT)) > 0.9


def test_a_scheme_that_the_samples_do_not_show_has_to_be_given():
    model, tokenizer = parts(IOB1, others=10_000)
    model.table[1] = model.table[0]  # the one name that the samples would meet
    with pytest.raises(jw.InputError, match=r'text 0: .* scheme="iob1"'):
        EntityTagger(model, tokenizer)("in Lagos")
    assert words(EntityTagger(model, tokenizer, scheme="iob1")("in Lagos")) == [("LOC", "Lagos")]
    with pytest.raises(jw.InputError, match="scheme"):
        EntityTagger(model, tokenizer, scheme="iob")


def test_gold_for_an_iob1_model_may_be_entities_or_tags_of_either_scheme():
    tagger = EntityTagger(*parts(IOB1 | {"Abuja": "B-LOC"} | dict.fromkeys("abcde", "I-PER")))
    text = ["Ngozi", "in", "Lagos", "Abuja"]
    entities = [
        {"entity_group": kind, "start": start, "end": start + 5}
        for kind, start in [("PER", 0), ("LOC", 9), ("LOC", 15)]
    ]
    for gold in entities, ["B-PER", "O", "B-LOC", "B-LOC"], ["I-PER", "O", "I-LOC", "B-LOC"]:
        assert tagger.evaluate([text], [gold])["methods"]["log"]["set_correctness"] == 1


@pytest.mark.parametrize("outside", ["0", "OTHER", "o"])
def test_an_outside_tag_of_another_name_is_refused(outside):
    with pytest.raises(jw.InputError, match=f"no tag O .*{outside}"):
        EntityTagger(*parts(BIO, [outside, *TAGS[1:]]))


def test_a_model_with_no_limit_reads_a_text_whole():
    model, tokenizer = parts(BIO)
    model.config.max_position_embeddings = -1
    assert words(EntityTagger(model, tokenizer)(f"{TEXT} . " * 200)) == ENTITIES * 200
    assert model.widest == 1200


@pytest.mark.parametrize("text", ["in Zug  in", ["in", "Zug", "in"]])
def test_a_word_that_begins_with_a_lone_space_is_tagged_by_it(text):
    vocabulary = ["[UNK]", "a", "i", "n", "Z", "u", "g", "Ġ", "Ġi"]
    pieces = Tokenizer(models.BPE({token: at for at, token in enumerate(vocabulary)}, [("Ġ", "i")], unk_token="[UNK]"))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    model = model_for(vocabulary, {"Ġ": "B-LOC", "Z": "B-PER"}, TAGS)
    assert words(EntityTagger(model, PreTrainedTokenizerFast(tokenizer_object=pieces), scheme="bio")([text])[0]) == [
        ("LOC", "Zug")
    ]


@pytest.mark.parametrize(
    ("scheme", "labels", "impossible"),
    [
        ("bio", ["O", "I-PER", "I-LOC"], ["I-PER", "I-LOC"]),
        ("iob1", ["O", "B-PER"], ["B-PER"]),
        ("bioes", ["O", "B-PER", "I-PER"], ["B-PER", "I-PER"]),
    ],
)
def test_a_scheme_that_allows_no_entity_is_refused_at_load(scheme, labels, impossible):
    decisions = {"tag": {"labels": labels, "over": ["t"]}}
    with pytest.raises(jw.SchemaError, match="can never be chosen") as caught:
        schema_of(decisions, f"{scheme}(tag)")
    named = str(caught.value).partition("the labels")[2].partition("can never")[0]
    assert [label for label in labels if label in named and label != "O"] == impossible
