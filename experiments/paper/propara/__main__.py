"""ProPara (Table 3): one fine-tuned T5 model for actions and locations, and stepwise decoding to compare with."""

import argparse
import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from .. import command
from ..cache import Cache, fingerprint
from ..comparison import compare
from ..decoding import Record, decode
from .grids import ACTIONS, Track, read_tracks
from .passages import ENCODINGS
from .reader import Reader
from .scoring import score
from .training import Settings, best_epoch, fine_tune

SCHEMA = Path(__file__).with_name("schema.yaml")
SHARD = 32

log = logging.getLogger(__package__)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = command.parser_for("propara", __doc__)
    parser.add_argument("--model", default="google/flan-t5-small", help="the paper has google-t5/t5-large")
    parser.add_argument(
        "--encoding", choices=ENCODINGS, default="entity", help="what has its own input; the paper has each question"
    )
    parser.add_argument("--train-embeddings", action="store_true", help="also train the input and output embeddings")
    parser.add_argument("--epochs", type=command.positive, default=4, help="the best on dev is kept")
    parser.add_argument("--batch", type=command.positive, default=4, help="encoder inputs a step")
    parser.add_argument("--learning-rate", type=float, default=5e-4, help="at its peak")
    parser.add_argument("--dropout", type=float, default=0.0, help="in all of T5's layers")
    parser.add_argument("--seed", type=int, default=0, help="of the batches and the dropout")
    parser.add_argument("--words", type=command.positive, default=10, help="candidate locations taken from the text")
    parser.add_argument("--dev-only", action="store_true", help="stop after training, to choose settings without test")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    cache = command.start(options)
    settings = Settings(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Settings)})
    tracks = {split: read_tracks(options.data, split) for split in ("train", "dev", "test")}
    seen = fingerprint(map(repr, tracks["train"] + tracks["dev"]))
    trained = cache.folder("propara", tracks=seen, **dataclasses.asdict(settings))

    reader = Reader(settings.model, dropout=settings.dropout, train_embeddings=settings.train_embeddings)
    reader.to(options.device)
    history = fine_tune(reader, tracks["train"], tracks["dev"], settings, cache, trained / "checkpoint.pt")
    log.info("keeping epoch %d; on dev: %s", best_epoch(history), history[best_epoch(history) - 1])
    if options.dev_only:
        return

    folder = trained / f"words{options.words}"
    dev, test = (_records(reader, tracks[split], options, cache, folder) for split in ("dev", "test"))
    decoded = decode(SCHEMA, dev, test, "stepwise", folder)
    log.info("scores in %s", folder)
    facts = {
        "examples": {split: len(found) for split, found in tracks.items()},
        "test_paragraphs": len({record["group"] for record in test}),
        "labels": {"action": len(ACTIONS), "location": fmean(len(record["labels"]["location"]) for record in test)},
        "sequential": "stepwise",
        "candidate_recall": fmean(
            gold in record["labels"]["location"] for record in test for gold in record["gold"]["location"]
        ),
        "dev_by_epoch": history,
        "epoch": best_epoch(history),
    }
    command.finish(options, cache, facts=facts, **compare([decoded], test))


def _records(
    reader: Reader, tracks: Sequence[Track], options: argparse.Namespace, cache: Cache, folder: Path
) -> list[Record]:
    def score_shard(shard: Sequence[Track]) -> list[Record]:
        return [score(reader, track.entity, options.encoding, options.words) for track in shard]

    scored = []
    for start in range(0, len(tracks), SHARD):
        shard = tracks[start : start + SHARD]
        path = folder / f"{fingerprint(repr(track.entity) for track in shard)}.pt"
        scored += cache.once(path, functools.partial(score_shard, shard))
    return [
        {
            "id": f"{track.entity.paragraph}/{number}",
            "group": track.entity.paragraph,
            **scores,
            "gold": {"action": list(track.actions), "location": list(track.locations)},
        }
        for number, (track, scores) in enumerate(zip(tracks, scored, strict=True))
    ]


if __name__ == "__main__":
    main()
