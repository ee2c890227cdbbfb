"""The paper's pipelines run and resume on made-up data with tiny models, and the results page follows from the runs."""

import io
import json
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

sys.path.insert(0, str(Path(__file__).parents[2]))

from experiments.paper import claims, comparison, features, flickr, heads, news20, okvqa, okvqa_sample, page
from experiments.paper.cache import Cache
from experiments.paper.decoding import Decoded
from experiments.paper.propara import __main__ as propara
from experiments.paper.propara import grids, passages, scoring, training
from experiments.paper.propara.reader import Reader
from experiments.paper.summary import METHODS, RESULTS, Interval, Summary

EDGES = "level,parent,child\n1,,animal\n1,,plant\n2,animal,cat\n2,animal,dog\n2,plant,oak\n"
PATHS = [("animal", "cat"), ("animal", "dog"), ("plant", "oak")]
PLACES = ["sea", "sky", "soil"]
WORDS = [*PLACES, *grids.ACTIONS, "cat", "dog", "oak", "rock", "status", "none", "unknown", "rain", "forms", "in", "*"]


class Stopped(Exception):
    pass


def stop_after(saves, monkeypatch):
    """Stop a run once it has saved so many pieces of work. Returns the paths saved, then and later."""
    saved, save = [], Cache.save

    def counted(cache, path, *rest):
        save(cache, path, *rest)
        saved.append(path)
        if len(saved) == saves:
            raise Stopped

    monkeypatch.setattr(Cache, "save", counted)
    return saved


def run(pipeline, data, *options, cache="cache"):
    summary = data / "summary.json"
    pipeline.main([str(part) for part in (data, "--cache", data / cache, "--summary", summary, *options)])
    return Summary.load(summary)


def assert_only_the_baseline_may_break_rules(summary):
    assert list(summary.methods) == list(METHODS)
    assert all(figures["consistent"] == 1 for name, figures in summary.methods.items() if name != "baseline")


def save_model(folder, model_class, config, template=None):
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    if template:
        vocabulary = {word: at for at, word in enumerate(["<pad>", "</s>", "<unk>", "<cls>", *WORDS])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("</s>", 1), ("<cls>", 3)])
        wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>")
        wrapped.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS) + 4, initializer_range=0.2, **sizes)
    return save_model(tmp_path_factory.mktemp("bert"), transformers.BertModel, config, "<cls> $A")


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 2, "num_heads": 3}
    config = transformers.T5Config(vocab_size=len(WORDS) + 4, decoder_start_token_id=0, **sizes)
    return save_model(tmp_path_factory.mktemp("t5"), transformers.T5ForConditionalGeneration, config, "$A </s>")


def write_hierarchy(folder, inputs, edges=EDGES, paths=PATHS):
    """`inputs` gives an example's columns from the place of its path."""
    splits = ["train"] * 120 + ["dev"] * 24 + ["test"] * 36
    rows = [
        {"id": f"e{at}", "split": split, **inputs(at % len(paths))}
        | {f"level{depth}": label for depth, label in enumerate(paths[at % len(paths)], 1)}
        for at, split in enumerate(splits)
    ]
    (folder / "raw").mkdir()
    (folder / "edges.csv").write_text(edges)
    duckdb.from_df(pd.DataFrame(rows)).write_parquet(str(folder / "raw" / "all.parquet"))


HEADS = ("--seeds", 1, "--epochs", 15, "--learning-rate", 0.05)


def test_flickr_tells_colours_apart(tmp_path):
    random = np.random.default_rng(0)

    def picture(colour):
        pixels, encoded = random.integers(0, 100, (20, 30, 3), dtype=np.uint8), io.BytesIO()
        pixels[..., colour] += 150
        Image.fromarray(pixels).save(encoded, "JPEG")
        return {"image": encoded.getvalue()}

    write_hierarchy(tmp_path, picture)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    model = save_model(tmp_path / "resnet", transformers.ResNetModel, config)
    summary = run(flickr, tmp_path, *HEADS, "--model", model, "--pixels", 16, "--thumbnail", 8)
    assert_only_the_baseline_may_break_rules(summary)
    assert summary.methods["log"]["set_correctness"] > 0.9
    assert summary.facts["examples"] == {"train": 120, "dev": 24, "test": 36}


def test_news20_resumes_without_repeating_work(tmp_path, bert, monkeypatch):
    paths, words = [*PATHS, ("rock", "None")], ["cat", "dog dog", "oak", "rock rock rock"]
    write_hierarchy(tmp_path, lambda at: {"text": f"a@b.c writes:\n> {words[at]}"}, EDGES + "1,,rock\n", paths)
    monkeypatch.setattr(features, "SHARD", 50)
    saved = stop_after(2, monkeypatch)
    with pytest.raises(Stopped):
        run(news20, tmp_path, *HEADS, "--model", bert)
    summary = run(news20, tmp_path, *HEADS, "--model", bert)
    assert len(saved) == len(set(saved)) == 4 + 2  # shards and heads
    assert_only_the_baseline_may_break_rules(summary)
    assert summary.methods["log"]["set_correctness"] == 1


def test_a_post_is_cut_down_to_its_prose():
    post = "In article <1@a.b>,\nme@c.d (Me) writes:\n>> Isn't it -- *cold*?\n\nYes. Mail you@e.f"
    assert news20.prose(post) == "Isn't it cold Yes. Mail"


def test_cached_features_depend_on_the_texts_and_the_options(tmp_path, bert):
    def encode(texts, tokens):
        return features.text_features(
            texts, Cache(tmp_path), torch.device("cpu"), model=bert, tokens=tokens, pooling="mean"
        )

    long, short = encode(["cat dog oak", "cat"], 8)
    assert not torch.allclose(long, short)
    torch.testing.assert_close(encode(["cat"], 8)[0], short)
    torch.testing.assert_close(encode(["cat dog oak", "cat"], 2)[0], short)


def test_okvqa_repairs_noisy_heads(tmp_path):
    random = np.random.default_rng(0)
    paths = [("animal", "cat", "lion"), ("animal", "cat", "None"), ("animal", "None", "None"), ("plant", "oak", "None")]
    noisy = lambda at: {"features": (np.eye(4)[at] + random.normal(0, 0.6, 4)).tolist()}  # noqa: E731
    write_hierarchy(tmp_path, noisy, EDGES + "3,cat,lion\n", paths)
    summary = run(okvqa, tmp_path, *HEADS, "--seeds", 2)
    assert_only_the_baseline_may_break_rules(summary)
    assert summary.methods["baseline"]["consistent"] < 1
    assert len(set(summary.methods["baseline"]["f1_by_seed"])) == 2
    gain = summary.methods["log"]["f1"] - summary.methods["baseline"]["f1"]
    assert summary.gain("average", "baseline", "log").estimate == pytest.approx(-gain, abs=1e-5)


def test_none_is_subsampled_to_the_commonest_other_label():
    gold = torch.tensor([0, 0, 0, 1, *[2] * 20, 0])
    assert gold[heads.subsample(torch.arange(24), gold, 2)].bincount().tolist() == [3, 1, 3]


def test_okvqa_sample(tmp_path):
    scores = tmp_path / "scores" / "sample"
    scores.mkdir(parents=True)
    (tmp_path / "edges.csv").write_text(EDGES)
    (scores / "level1.csv").write_text("id,animal,plant\na,0.45,0.55\n")
    (scores / "level2.csv").write_text("id,cat,dog,oak\na,0.9,0.05,0.05\n")
    (scores / "gold.csv").write_text("id,level1,level2\na,animal,cat\n")
    methods = run(okvqa_sample, tmp_path).methods
    assert [methods[name]["set_correctness"] for name in ("baseline", "raw")] == [0, 1]


def write_grids(folder):
    """Rain forms somewhere at one of two steps."""
    stories = [(place, step) for place in PLACES for step in (1, 2)]
    lines = [
        {
            "para_id": f"{place}{step}",
            "sentence_texts": [f"rain forms in {place}" if at == step else "rock" for at in (1, 2)],
            "participants": ["rain; drops"],
            "states": [["-"] * step + [place] * (3 - step)],
        }
        for place, step in stories
    ]
    (folder / "raw").mkdir()
    for split in ("train", "dev", "test"):
        (folder / "raw" / f"grids.v1.{split}.json").write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_propara_learns_to_read(tmp_path, t5):
    write_grids(tmp_path)
    options = "--model", t5, "--train-embeddings", "--epochs", 40, "--batch", 3, "--learning-rate", 0.01, "--words", 2
    summary = run(propara, tmp_path, *options)
    assert_only_the_baseline_may_break_rules(summary)
    assert summary.facts["dev_by_epoch"][0]["action"] < 0.7
    assert summary.methods["log"]["set_correctness"] == 1


@pytest.mark.parametrize("encoding", passages.ENCODINGS)
def test_propara_resumes_within_an_epoch_to_the_same_weights(tmp_path, t5, monkeypatch, encoding):
    def train(cache):
        options = [tmp_path, "--cache", tmp_path / cache, "--model", t5, "--encoding", encoding, "--dropout", 0.1]
        batch = {"entity": 2, "question": 10}[encoding]
        propara.main([str(part) for part in (*options, "--epochs", 2, "--batch", batch, "--dev-only")])
        return Cache(tmp_path).load(next((tmp_path / cache).glob("*/checkpoint.pt")))[0]

    write_grids(tmp_path)
    monkeypatch.setattr(training, "CHECKPOINT_STEPS", 2)
    straight = train("straight")
    saved = stop_after(3, monkeypatch)
    with pytest.raises(Stopped):
        train("stopped")
    resumed = train("stopped")
    assert len(saved) == 4  # after steps 2, 3, 4 and 6
    assert resumed["history"] == straight["history"]
    torch.testing.assert_close(resumed["weights"], straight["weights"], rtol=0, atol=0)


@torch.no_grad()
def test_packed_answers_score_as_t5_scores_each_alone(t5):
    reader = Reader(t5, dropout=0.0, train_embeddings=False).eval()
    entity = grids.Entity("1", ("rain",), ("rain forms in sky", "rock in sea"))
    reader.step_bias.zero_()
    record = scoring.score(reader, entity, "question", 3)
    candidates = record["labels"]["location"]
    assert len(candidates) > 3
    inputs = reader.tokenizer(passages.one_for_each_question(entity)[-1].preamble, return_tensors="pt")["input_ids"]
    answers = [torch.tensor([reader.spell(candidate)]) for candidate in candidates]
    alone = torch.stack([-reader.t5(input_ids=inputs, labels=answer).loss * answer.numel() for answer in answers])
    torch.testing.assert_close(torch.tensor(record["scores"]["location"][-1]).log(), alone.log_softmax(0))


def test_actions_follow_from_locations():
    actions = grids.derive_actions(["-", "-", "?", "sea", "sea", "-", "-", "sky"])
    assert actions == ("prior", "create", "move", "exist", "destroy", "post", "create")


def test_mentions_are_marked_by_any_name_and_number():
    entity = grids.Entity("1", ("rain drop", "wet puddles"), ("Rain drops fall.", "Rain stops.", "A puddle forms."))
    marked = ("first * Rain * drops fall.", "between Rain stops.", "last A * puddle forms.")
    assert passages.one_for_the_entity(entity)[0].sentences == marked


@pytest.mark.parametrize(("groups", "reach"), [(400, 1.96 * 0.5 / 20), (100, 1.96 * 0.5 / 10)])
def test_intervals_resample_whole_groups(groups, reach):
    """The baseline is wrong on the first half of the examples, and every other method is always right."""
    test = [{"group": str(at * groups // 400), "scores": {"x": [0.5, 0.5]}, "gold": {"x": "a"}} for at in range(400)]
    labels = {method: {"x": ["b" if method == "baseline" else "a"] * 200 + ["a"] * 200} for method in METHODS}
    keys = "f1", "set_correctness", "satisfaction", "consistent", "changes", "fixed", "broken"
    shares = {method: dict.fromkeys(keys, 0.5 if method == "baseline" else 1.0) for method in METHODS}
    figures = {method: {**share, "decisions": {"x": share}} for method, share in shares.items()}
    gains = comparison.compare([Decoded(labels, figures)], test)["gains"]["set_correctness"]
    assert gains["log - baseline"] == pytest.approx([0.5, 0.5 - reach, 0.5 + reach], abs=0.012)
    assert gains["log - raw"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("bounds", "positive", "negligible"),
    [
        ([(0.001, 0.004), (0.002, 0.003)], "held", "held"),
        ([(0.01, 0.02), (0.0, 0.02)], "not distinguishable", "did not hold"),
        ([(0.001, 0.002), (-0.02, -0.001)], "did not hold", "not distinguishable"),
    ],
)
def test_verdicts(bounds, positive, negligible):
    intervals = [Interval((low + high) / 2, low, high) for low, high in bounds]
    assert (claims.all_positive(intervals), claims.all_negligible(intervals)) == (positive, negligible)


def test_the_results_page_is_up_to_date():
    assert page.PAGE.read_text(encoding="utf-8") == page.render(RESULTS), "run: python -m experiments.paper.page"
