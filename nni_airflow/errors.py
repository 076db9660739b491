"""Errors whose message is the whole story: they are shown to users without a traceback."""

import difflib
import reprlib
from collections.abc import Iterable

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80
_BRIEF.maxlevel = 3


class SweepError(Exception):
    """The sweep cannot go on, and trying again without a change will not help."""


class InputError(SweepError, ValueError):
    """Something that the user wrote is wrong. Nothing was run or changed."""


def brief(value: object) -> str:
    """A value as an error message quotes it: short, however large the value is."""
    return _BRIEF.repr(value)


def closest(word: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(str(word)[:100].lower(), by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def suggest(word: object, known: Iterable[str]) -> str:
    """The fix for an unknown word: the closest known one, or else all of them."""
    known = list(known)
    match = closest(word, known)
    return f"Did you mean {match!r}?" if match else f"Use one of: {', '.join(known)}."
