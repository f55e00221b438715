"""The command line: each command is a thin call of the Python function of the same name."""

import gc
import logging
import os
import sys
import warnings

from coverfuse.cli.commands import app
from coverfuse.errors import InputError, SkippedFileWarning
from coverfuse.runtime import invocation

MISTAKE, SKIPPED, INTERRUPTED = 2, 3, 130  # exit statuses


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    log = logging.getLogger("coverfuse")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    invocation.words, skipped = ["coverfuse", *sys.argv[1:]], []

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, SkippedFileWarning):
            skipped.append(message)
        log.warning("warning: %s", message)

    warnings.showwarning = show
    warnings.simplefilter("always", SkippedFileWarning)
    try:
        app(prog_name="coverfuse")
    except (InputError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        log.error("error: %s", " ".join(cause.splitlines()))
        sys.exit(MISTAKE)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:  # outputs are whole or absent by now, so no thread need be waited for
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        sys.exit(ending.code or (SKIPPED if skipped else 0))
