"""Ctrl-C while Python is still importing."""

import os
import subprocess
import sys

import pytest
from helpers import write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")

# Python runs this before the program. Like NumPy's own, the import reports a Ctrl-C as an ImportError.
INTERRUPTING = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("interrupted") from None

sys.meta_path.insert(0, Finder())
"""


def interrupted(folder, module, *arguments):
    write(folder / "site", sitecustomize_py=INTERRUPTING.format(module=module))
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize("module", ["numpy", "typer", "duckdb"])
def test_the_command_ends_quietly(tmp_path, job, module):
    script = write(tmp_path / "bin") / "jointwise"
    script.write_text("from jointwise.app.cli.app import script\nscript()\n")
    for program in (["-m", "jointwise"], [script]):
        assert interrupted(tmp_path, module, *program, "decode", *job) == (130, "")


def test_a_program_that_imports_the_library_keeps_its_own_handling(tmp_path):
    assert "ImportError: interrupted" in interrupted(tmp_path, "numpy", "-c", "import jointwise")[1]
