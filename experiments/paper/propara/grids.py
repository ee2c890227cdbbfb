"""Read ProPara's grids (Dalvi Mishra et al., NAACL 2018), and derive each step's action from its locations."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

ACTIONS = ("create", "exist", "move", "destroy", "prior", "post")
NOWHERE, UNKNOWN = "-", "?"


@dataclass(frozen=True)
class Entity:
    """All that a model may see."""

    paragraph: str
    names: tuple[str, ...]
    sentences: tuple[str, ...]


@dataclass(frozen=True)
class Track:
    """An entity and its gold: `actions[t]` leads from `locations[t]` to `locations[t + 1]`."""

    entity: Entity
    actions: tuple[str, ...]
    locations: tuple[str, ...]


def read_tracks(data: Path, split: str) -> list[Track]:
    tracks = []
    for line in (data / "raw" / f"grids.v1.{split}.json").read_text(encoding="utf-8").splitlines():
        grid = json.loads(line)
        for participant, locations in zip(grid["participants"], grid["states"], strict=True):
            names = tuple(name.strip() for name in participant.split(";") if name.strip())
            entity = Entity(grid["para_id"], names, tuple(grid["sentence_texts"]))
            tracks.append(Track(entity, derive_actions(locations), tuple(locations)))
    return tracks


def derive_actions(locations: list[str]) -> tuple[str, ...]:
    actions = []
    has_existed = False
    for before, after in itertools.pairwise(locations):
        has_existed |= before != NOWHERE
        if before == after == NOWHERE:
            actions.append("post" if has_existed else "prior")
        elif NOWHERE in (before, after):
            actions.append("create" if before == NOWHERE else "destroy")
        else:
            actions.append("exist" if before == after else "move")
    return tuple(actions)
