"""The command line: each command is a thin call of the Python function of the same name."""

import gc
import io
import logging
import os
import sys
import warnings

from coverfuse.cli.commands import app
from coverfuse.errors import InputError, SkippedFileWarning, printable
from coverfuse.runtime import invocation

# Exit statuses.
MISTAKE = 2
SKIPPED = 3
INTERRUPTED = 130
log = logging.getLogger("coverfuse")


class _PlainFormatter(logging.Formatter):
    """Keeps a file's name in a message from steering the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    for stream in (sys.stdout, sys.stderr):  # Windows would write to a file or a pipe in its narrow code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    invocation.command_line = ["coverfuse", *sys.argv[1:]]
    skipped = []

    def show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, SkippedFileWarning):
            skipped.append(message)
        log.warning("warning: %s", message)

    warnings.showwarning = show_warning
    warnings.simplefilter("always", SkippedFileWarning)
    try:
        app(prog_name="coverfuse")
    except (InputError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        log.error("error: %s", cause)
        sys.exit(MISTAKE)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:  # outputs are whole or absent by now, so no thread need be waited for
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        sys.exit(ending.code or (SKIPPED if skipped else 0))
