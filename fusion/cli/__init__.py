"""The command line: each command is a thin call of the Python function of the same name."""

import gc
import logging
import sys
import warnings

from coverfuse.cli.commands import app
from coverfuse.errors import InputError, SkippedFileWarning

MISTAKE, SKIPPED = 2, 3  # exit statuses


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    log = logging.getLogger("coverfuse")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    skipped = []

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
        sys.exit(ending.code or (SKIPPED if skipped else 0))
