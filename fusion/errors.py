"""The errors and warnings that users see. Every part of the package may import this module."""

from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in what the user gave us. The message is one line that names the cause."""


class EmptyTableError(InputError):
    """A table has no rows, which is a mistake unless it is a run that found nothing."""


class UnreadableFileError(InputError):
    """One track's file cannot be used. Jobs over many tracks name it and go on."""


class SkippedFileWarning(UserWarning):
    """A file could not be read, and the job went on without it."""


def some(names: Iterable[object], most: int = 5) -> str:
    """List a few names for a message: ``'a', 'b' and 7 more``."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def first_line(error: BaseException) -> str:
    """The gist of a library's error, short enough to end one of our messages."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
