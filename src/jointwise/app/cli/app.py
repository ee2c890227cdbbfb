"""The `jointwise` command: its subcommands, and what becomes of errors and warnings."""

import functools
import gc
import io
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from ... import __version__
from ...base.errors import JointwiseError, JointwiseWarning, printable
from .answering import decide, decode, export, reconcile
from .demo import demo
from .evaluate import evaluate, fit
from .explain import check, explain
from .pairs import cluster, link
from .suggest import suggest

BAD_INPUT = 2
_SECONDS_TO_UNWIND = 0.7

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, suggest, decode, decide, reconcile, fit, evaluate, explain, check, export, link, cluster):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jointwise {__version__}")
        raise typer.Exit


@app.callback()
def _jointwise(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """The best consistent labels from several models' scores and your rules.

    Exit status: 0 done; 2 bad input; 3 some example has no valid answer (the others are still written).
    """


@functools.cache
def _command() -> Callable[..., object]:
    """Typer would read every subcommand's signature again for each run in a process."""
    return typer.main.get_command(app)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=JointwiseWarning):
        warnings.showwarning = lambda message, *_, **__: print(printable(f"warning: {message}"), file=sys.stderr)
        try:
            try:
                _command()(arguments, prog_name="jointwise")
            finally:
                print(end="", flush=True)  # while a failure can still be reported
        except BrokenPipeError:  # a reader that has had enough, such as `head`
            sys.exit(1)
        except (JointwiseError, OSError) as error:
            print(printable(f"error: {error}"), file=sys.stderr)
            sys.exit(BAD_INPUT)
        except MemoryError:
            print("error: out of memory; one example, or the schema, is too large for this machine", file=sys.stderr)
            sys.exit(BAD_INPUT)


def _end_soon_after_a_signal() -> None:
    """Unwinding waits for any kernel, compiler or solver that is running. What it would remove, the next run does."""
    ours, pythons = socket.socketpair()
    pythons.setblocking(False)
    signal.set_wakeup_fd(pythons.detach())

    def watch() -> None:
        while (number := ours.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", None)):
            pass
        time.sleep(_SECONDS_TO_UNWIND)
        os._exit(128 + number)

    threading.Thread(target=watch, name="jointwise-signals", daemon=True).start()


def script() -> None:
    """The entry point. Most of a short run is imports, whose objects the collector would only walk again and again."""
    gc.set_threshold(200_000)
    if sys.stdout and not isinstance(sys.stdout.buffer, io.BufferedIOBase):
        # With PYTHONUNBUFFERED, Python takes a short write for a whole one. A buffer writes the rest, or fails.
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(io.FileIO(1, "w", closefd=False)), line_buffering=True)
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        """Leave by an exception, so that temporary files are removed."""
        received.append(number)
        sys.unraisablehook = lambda _: None  # it may be raised in a callback, as of an import, that can only print it
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for stop in (each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup, or in the background
            signal.signal(stop, unwind)
    _end_soon_after_a_signal()
    try:
        main()
    finally:
        gc.freeze()
        with suppress(OSError, AttributeError):  # or Python would try a failed write again, and change the exit status
            sys.stdout.close()
        if received:  # DuckDB reports any signal as Ctrl-C, and an import may report one as its own failure
            sys.exit(128 + received[0])
