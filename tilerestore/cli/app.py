"""Parses the command line, and turns errors and signals into one line and an exit status."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from tilerestore.cli import batch, correcting, demo, inspecting, restoring
from tilerestore.cli.options import USUAL
from tilerestore.cli.running import notices
from tilerestore.errors import InputError, TilerestoreError
from tilerestore.kernels.allocator import keep_freed_memory
from tilerestore.version import __version__

_GRACE_SECONDS = 4
_OBJECTS_A_COLLECTION = 100_000  # Imports make many objects and no garbage.

app = App(
    name="tilerestore",
    help="Restore film, plate, slide and aerial scans that are too large for memory.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
COMMANDS: list[Callable] = [
    demo.demo,
    restoring.restore,
    restoring.estimate,
    correcting.chart,
    correcting.fit,
    correcting.correct,
    batch.run,
    batch.convert,
    inspecting.info,
    inspecting.measure,
    inspecting.compare,
    restoring.degrade,
]
for _order, _command in enumerate(COMMANDS):
    app.command(_command, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for success, 2 for bad input or usage, and 1 for a failed run."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        with notices(bound.arguments.get("quiet") or bound.arguments.get("running", USUAL).quiet):
            return command(*bound.args, **bound.kwargs) or 0
    except (CycloptsError, InputError) as error:
        return _fail(error, 2)
    except (TilerestoreError, OSError, MemoryError) as error:
        return _fail(error, 1)


def script() -> int:
    """Run as a process, which may own the signals and the log."""
    logging.getLogger("tilerestore").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # A file's name may be any bytes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's threads do the work. BLAS's would only spin.
    keep_freed_memory()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        return main()
    except _Stopped as stopped:
        _leave(stopped.args[0])
    finally:
        gc.freeze()  # Python would otherwise search every library's objects for garbage as it exits.


def _fail(error: BaseException, status: int) -> int:
    print("tilerestore:", " ".join(str(error).split()) or type(error).__name__, file=sys.stderr)
    return status


class _Stopped(BaseException):
    """A signal asked for the run to stop."""


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, so that a cluster's jobs are cancelled, but never wait long for that."""
    deadline = threading.Timer(_GRACE_SECONDS, _leave, [number])
    deadline.daemon = True
    deadline.start()
    raise _Stopped(number)


def _leave(number: int) -> NoReturn:
    """Leave without waiting for running tasks. Every write is atomic, so nothing is gained by waiting."""
    os.write(2, b"tilerestore: stopped. The same command resumes the run.\n")
    os._exit(128 + number)
