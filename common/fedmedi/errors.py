"""The failures that users are told about in one message, with no traceback."""

import difflib
from collections.abc import Iterable


class FedMediError(Exception):
    """The work could not be done. Commands exit with 1."""


class InputError(FedMediError):
    """A file or an argument is wrong. The message names the place and the fix; exit status 2."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests what a mistyped name may have meant, or nothing."""
    close = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def printable(text: str, most: int = 500) -> str:
    """Another party's words, fit for a terminal or a log line."""
    return "".join(char if char.isprintable() else "?" for char in text[:most])


def listing(items: Iterable[object], most: int = 12) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
