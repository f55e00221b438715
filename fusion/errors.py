"""The errors and warnings that users see. Every part of the package may import this module."""

import re
from collections.abc import Iterable, Mapping

# Control characters, marks that change the direction of text, and the stand-ins for a file name's undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace with a space each character of a user's text that could steer a terminal or reorder a line."""
    return UNPRINTABLE.sub(" ", text)


class InputError(ValueError):
    """A mistake in what the user gave us. The message is one line that names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__())


class EmptyTableError(InputError):
    """A table has no rows, which is a mistake unless it is a run that found nothing."""


class UnreadableFileError(InputError):
    """One track's file cannot be used. Jobs over many tracks name it and go on."""


class UnreadableQueriesError(InputError):
    """No query of a job can be read. ``causes`` has the reason for each, by id."""

    def __init__(self, causes: Mapping[str, str]):
        super().__init__(dict(causes))
        self.causes = dict(causes)

    def __str__(self) -> str:
        first, *others = self.causes.values()
        return printable(f"none of the {len(self.causes)} queries can be read; {first}" if others else first)


class SkippedFileWarning(UserWarning):
    """A file could not be read, and the job went on without it."""

    def __str__(self) -> str:
        return printable(super().__str__())


def some(names: Iterable[object], most: int = 5) -> str:
    """List a few names for a message: ``'a', 'b' and 7 more``."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def first_line(error: BaseException) -> str:
    """Return the start of a library's error, short enough to end one of our messages."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:200]
