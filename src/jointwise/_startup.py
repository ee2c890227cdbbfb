"""Let Ctrl-C end the command with no traceback while it is still importing, which is most of a short run.

The package imports this first, since `python -m jointwise` runs nothing of ours before the package. A program that
imports jointwise as a library is left alone.
"""

import os
import signal
import sys


def _is_the_command() -> bool:
    program = next(iter(sys.argv), "")
    if program == "-m":  # the module's name then stands just before the arguments
        return sys.orig_argv[-len(sys.argv)] in ("jointwise", "-mjointwise")
    return os.path.basename(program) in ("jointwise", "jointwise.exe")


def _leave(number: int, _: object) -> None:
    """Nothing has been written yet, and an exception could come out of a library's import as some other one."""
    os._exit(128 + number)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
