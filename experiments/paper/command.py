"""The options, the device and the summary file that every pipeline has."""

import argparse
import logging
import platform
import re
from pathlib import Path
from typing import Any

import torch

from .cache import Cache, replacing, user_cache
from .summary import RESULTS, to_json

log = logging.getLogger(__name__)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m experiments.paper.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("data", type=folder, help="the data set's folder")
    parser.add_argument("--cache", type=Path, default=user_cache(), help="for features, checkpoints and scores")
    parser.add_argument("--summary", type=Path, default=RESULTS / f"{name}.json", help="where the figures go")
    parser.add_argument(
        "--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu", help="for the models"
    )
    return parser


def start(options: argparse.Namespace) -> Cache:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    return Cache(options.cache)


def finish(options: argparse.Namespace, cache: Cache, **sections: dict[str, Any]) -> None:
    run = {
        "data": options.data.name,
        "options": {name: value for name, value in vars(options).items() if not isinstance(value, Path | torch.device)},
        "device": torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "cpu_minutes": round(cache.cpu_minutes(), 1),
    }
    with replacing(options.summary) as partial:
        partial.write_text(to_json({"run": run, **sections}), encoding="utf-8")
    log.info("wrote %s", options.summary)


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    return named[1] if named else platform.machine()
