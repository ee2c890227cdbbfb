"""Fuzz one parser with atheris: `python fuzz/run.py rule -max_total_time=60`. Other arguments go to libFuzzer."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["jointwise"]):
    from seeds import SEEDS, WORDS
    from targets import attempt


def main(name: str, *arguments: str) -> None:
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(SEEDS[name]):
        (corpus / str(number)).write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-dict={folder / 'words'}", f"-artifact_prefix={folder}/", "-timeout=60", "-max_len=1500", *arguments]
    atheris.Setup([sys.argv[0], str(corpus), *options], partial(attempt, name))
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in SEEDS:
        sys.exit(f"name one of {', '.join(SEEDS)}")
    main(*sys.argv[1:])
