"""Which names are near enough to be slips for each other."""

import functools
import re
from collections.abc import Iterable

from hipship.base.files import read_table
from hipship.rocm.libraries import rocm_libraries

_SHORTEST = 5
_LONG = 9


@functools.cache
def known_packages(*groups: str) -> frozenset[str]:
    """In lower case, from these groups of packages.toml."""
    table = read_table(__file__, "packages.toml")
    table["rocm"] += " ".join(stem.removeprefix("lib") for stem in rocm_libraries())
    return frozenset(" ".join(table[group] for group in groups).lower().split())


def slips(one: str, other: str) -> int:
    """Wrong, lost, added and swapped letters. Case and punctuation don't count."""
    from rapidfuzz.distance import OSA  # Slow to import, and only lint needs it.

    return int(OSA.distance(_letters(one), _letters(other), score_cutoff=2))


@functools.cache
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def near(name: str, others: Iterable[str]) -> list[str]:
    """Nearest first. Names that differ by a number, as Qt5 and Qt6 do, are meant to differ."""
    letters = _letters(name)
    allowed = 0 if len(letters) < _SHORTEST else 1 if len(letters) < _LONG else 2
    distances = {
        other: distance
        for other in others
        if other != name
        and abs(len(other) - len(name)) < 5
        and (distance := slips(name, other)) <= allowed
        and not (distance and re.sub(r"\d", "", letters) == re.sub(r"\d", "", _letters(other)))
    }
    return sorted(distances, key=lambda other: (distances[other], other))


def near_short(name: str, others: Iterable[str]) -> list[str]:
    """One slip from a name of four letters or more. Good for a hint, never for an error."""
    return sorted(
        other
        for other in others
        if len(other) >= _SHORTEST - 1 and slips(name, other) == 1
        if re.sub(r"\d", "", name) != re.sub(r"\d", "", other)
    )
