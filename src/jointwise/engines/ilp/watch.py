"""Make a call that may not come back on a thread of its own, so that the caller can leave without it.

HiGHS's MIP solver asks whether to stop only between some of its stages, which can be many seconds apart.
"""

import atexit
import sys
import threading
import time
from collections.abc import Callable

_POLL = 0.05  # seconds
_PATIENCE_AT_EXIT = 10.0
_THREAD_NAME = "jointwise-highs"


def returns(call: Callable[[], object], leave: Callable[[], bool]) -> bool:
    """Whether the call returned before `leave` said to go on without it."""
    errors: list[Exception] = []

    def run() -> None:
        try:
            call()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    thread.start()
    while thread.is_alive():
        if leave():
            return False
        thread.join(_POLL)
    if errors:
        raise errors[0]
    return True


def left_running() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == _THREAD_NAME]


@atexit.register
def _let_them_end() -> None:
    """A solver that comes back to Python while Python shuts down aborts the process. After Ctrl-C, that is no loss."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        deadline = time.monotonic() + _PATIENCE_AT_EXIT
        for thread in left_running():
            thread.join(max(deadline - time.monotonic(), 0))
