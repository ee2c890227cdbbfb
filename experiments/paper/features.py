"""Turn texts and images into vectors with a frozen encoder, a shard at a time."""

import functools
import io
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from .cache import Cache, fingerprint

Item = TypeVar("Item", str, bytes)
Encoder = Callable[[Sequence[Item]], Tensor]

SHARD = 256
BATCH = 32
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = torch.tensor([0.229, 0.224, 0.225])

log = logging.getLogger(__name__)


def text_features(
    texts: Sequence[str], cache: Cache, device: torch.device, *, model: str, tokens: int, pooling: str
) -> Tensor:
    """The last layer's first token (`pooling="cls"`) or its mean over the tokens (`"mean"`)."""

    def load() -> Encoder[str]:
        tokenizer, network = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).to(device).eval()

        def encode(batch: Sequence[str]) -> Tensor:
            inputs = tokenizer(list(batch), truncation=True, max_length=tokens, padding=True, return_tensors="pt")
            states: Tensor = network(**inputs.to(device)).last_hidden_state
            mask: Tensor = inputs["attention_mask"][..., None]
            return states[:, 0] if pooling == "cls" else (states * mask).sum(1) / mask.sum(1)

        return encode

    folder = cache.folder("text", texts=fingerprint(texts), model=model, tokens=tokens, pooling=pooling, shard=SHARD)
    return _in_shards(texts, load, cache, folder)


def image_features(
    images: Sequence[bytes], cache: Cache, device: torch.device, *, model: str, pixels: int, thumbnail: int
) -> Tensor:
    """The pooled output for each image's central square, first stored as a JPEG `thumbnail` wide unless that is 0."""

    def load() -> Encoder[bytes]:
        network = AutoModel.from_pretrained(model).to(device).eval()

        def encode(batch: Sequence[bytes]) -> Tensor:
            squares = torch.stack([_square(image, pixels, thumbnail) for image in batch])
            normalised = (squares / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
            pooled: Tensor = network(pixel_values=normalised.permute(0, 3, 1, 2).to(device)).pooler_output
            return pooled.flatten(1)

        return encode

    key = {"images": fingerprint(images), "model": model, "pixels": pixels, "thumbnail": thumbnail, "shard": SHARD}
    return _in_shards(images, load, cache, cache.folder("image", **key))


def _square(encoded: bytes, pixels: int, thumbnail: int) -> Tensor:
    image = Image.open(io.BytesIO(encoded)).convert("RGB")
    if thumbnail and image.size != (thumbnail, thumbnail):
        small = io.BytesIO()
        ImageOps.fit(image, (thumbnail, thumbnail)).save(small, "JPEG")
        image = Image.open(small)
    return torch.from_numpy(np.array(ImageOps.fit(image, (pixels, pixels))))


def _in_shards(items: Sequence[Item], load: Callable[[], Encoder[Item]], cache: Cache, folder: Path) -> Tensor:
    encoder = functools.cache(load)  # a run that finds every shard needs no model
    order = sorted(range(len(items)), key=lambda at: len(items[at]))  # neighbours of one length need little padding

    @torch.no_grad()
    def encode_shard(start: int) -> Tensor:
        log.info("encoding from %d of %d", start, len(items))
        shard = [items[at] for at in order[start : start + SHARD]]
        return torch.cat([encoder()(shard[at : at + BATCH]).cpu() for at in range(0, len(shard), BATCH)])

    shards = [
        cache.once(folder / f"{start:07}.pt", functools.partial(encode_shard, start))
        for start in range(0, len(items), SHARD)
    ]
    return torch.cat(shards)[torch.tensor(order).argsort()]
