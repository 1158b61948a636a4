"""Answers to typing mistakes."""

import difflib
from collections.abc import Iterable


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The nearest known word as a question, else the list of them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return "choose from " + ", ".join(by_lower_case.values()) if by_lower_case else "there are none"


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that this one is almost surely a slip for. Other words may well be right."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.85)
    return by_lower_case[nearest[0]] if nearest and nearest[0] != word.lower() else None


def unknown(kind: str, word: str, known: Iterable[str]) -> str:
    return f"unknown {kind} {word!r}; {did_you_mean(word, known)}"
