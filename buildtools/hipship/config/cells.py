"""The axes of the matrix, the identifiers of its cells, and the patterns that choose cells."""

import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from packaging.version import Version

from hipship.registry import FORMATS, UNIVERSAL
from hipship.rocm.architectures import known_archs, parse_archs, processor_of, split_list
from hipship.util.errors import unknown

# Axes beyond SDK, format and architecture: Python, PyTorch, and a recipe's own.

MOST_VARIANTS = 256
# These choose what a wheel is built against. A distro's package takes the distro's.
WHEEL_AXES = ("python", "torch")
RESERVED_NAMES = (*WHEEL_AXES, "rocm", "format", "arch", "archs", "source")

_VALUE = r"[A-Za-z0-9][A-Za-z0-9._]{0,39}"
_SHAPES = {
    "python": (r"3\.\d{1,2}", "a Python version, such as 3.12"),
    "torch": (r"\d+\.\d+(\.\d+)?((a|b|rc|\.dev)\d+)?", "a PyTorch version, such as 2.9 or 2.9.1"),
}
_IN_IDENTIFIER = re.compile(rf"-(?:(py|torch)(?=\d[^_]*$)|([a-z][a-z0-9]*)_)({_VALUE})$")


@dataclass(frozen=True)
class Variant:
    """One value of each axis. A cell's identifier ends with it."""

    values: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_cell(cls, cell: str) -> "Variant":
        values: list[tuple[str, str]] = []
        while found := _IN_IDENTIFIER.search(cell):
            values.insert(0, ("python" if found[1] == "py" else found[1] or found[2], found[3]))
            cell = cell[: found.start()]
        return cls(tuple(values))

    @property
    def axes(self) -> dict[str, str]:
        return dict(self.values)

    @property
    def suffix(self) -> str:
        labels = {"python": "py", "torch": "torch"}
        return "".join(f"-{labels.get(name, f'{name}_')}{value}" for name, value in self.values)

    @property
    def environment(self) -> dict[str, str]:
        return {f"HIPSHIP_AXIS_{name.upper()}": value for name, value in self.values}

    def for_format(self, name: str) -> "Variant":
        if FORMATS[name].is_python:
            return self
        return Variant(tuple(each for each in self.values if each[0] not in WHEEL_AXES))

    def covers(self, other: "Variant") -> bool:
        return set(other.values) <= set(self.values)


PLAIN = Variant()


def variants_of(axes: Mapping[str, Sequence[str]]) -> list[Variant]:
    """Raises ValueError."""
    if (count := math.prod(map(len, axes.values()))) > MOST_VARIANTS:
        raise ValueError(f"the axes make {count} variants, and the limit is {MOST_VARIANTS}")
    pairs = ([(name, value) for value in values] for name, values in axes.items())
    return list(map(Variant, itertools.product(*pairs)))


def check_values(axis: str, values: Iterable[str]) -> list[str]:
    """Raises ValueError."""
    shape, description = _SHAPES.get(axis, (_VALUE, "a word of letters, digits, . and _"))
    by_local: dict[Version, str] = {}
    for value in values:
        if not re.fullmatch(shape, value, re.ASCII):
            raise ValueError(f"{value!r} is not {description}")
        if re.search(r"[._]([._]|$)", value):
            raise ValueError(f"{value!r} can't be in a version: . and _ stand only between words")
        if (other := by_local.setdefault(Version(f"0+{value}"), value)) != value:
            raise ValueError(f"{other!r} and {value!r} would give wheels the same version")
    return list(by_local.values())


def replace_axes(axes: Mapping[str, list[str]], flags: Iterable[str]) -> dict[str, list[str]]:
    """With the lists that flags such as `python=3.12,3.13` give. Raises ValueError."""
    given: dict[str, list[str]] = {}
    for flag in flags:
        name, _, listed = (part.strip() for part in flag.partition("="))
        if not split_list([listed]):
            raise ValueError(f"{flag!r} is not NAME=VALUE, such as python=3.12")
        # Any recipe can be built for another Python.
        if name not in ("python", *axes):
            raise ValueError(unknown("axis", name, ["python", *axes]))
        given[name] = check_values(name, [*given.get(name, []), *split_list([listed])])
    merged = {"python": [], **axes, **given}
    return {name: values for name, values in merged.items() if values}


# The identifiers of cells, and the patterns by which recipes and flags choose them.

Value = TypeVar("Value")

_CUDA = r"cuda\d+(?:\.\d+)?"


def is_cuda(sdk: str) -> bool:
    return bool(re.fullmatch(_CUDA, sdk))


def parse_cuda_names(values: Iterable[str]) -> list[str]:
    """`13`, `13.0` or `cuda13`, as the name of an SDK. Raises ValueError."""
    names = [f"cuda{word.lower().removeprefix('cuda')}" for word in split_list(values)]
    for name in names:
        if not is_cuda(name):
            raise ValueError(f"{name[4:]!r} is no CUDA version, such as 13 or 12.8")
    return list(dict.fromkeys(names))


def directory_name(sdk: str) -> str:
    return sdk if is_cuda(sdk) else f"rocm{sdk}"


def cell_id(sdk: str, format_or_arch: str, variant: Variant = PLAIN) -> str:
    if sdk == UNIVERSAL:
        return UNIVERSAL + variant.suffix
    return f"{directory_name(sdk)}-{format_or_arch}{variant.suffix}"


def split_cell_id(cell: str, sdks: Collection[str]) -> tuple[str, str]:
    """The SDK and the architecture of a test cell. Raises ValueError."""
    names = [*sdks, *re.findall(f"^{_CUDA}", cell.lower())]
    fitting = [name for name in names if cell.lower().startswith(cell_id(name, "").lower())]
    if not fitting:
        raise ValueError(unknown("SDK", re.sub("-(gfx|sm).*", "", cell), map(directory_name, sdks)))
    sdk = max(fitting, key=len)
    archs = parse_archs([cell[len(cell_id(sdk, "")) :]])
    if len(archs) != 1 or archs[0].startswith("sm") != is_cuda(sdk):
        raise ValueError(f"{cell!r} is not one test cell, such as rocm7.2-gfx942 or cuda13-sm90")
    return sdk, archs[0]


def matches(cell: str, patterns: Iterable[str]) -> bool:
    """Shell patterns, in any case. One that names a GPU takes it in each mode, and each variant."""
    suffix = Variant.of_cell(cell).suffix.lower()
    plain = cell.lower().removesuffix(suffix)
    spellings = {start + end for start in (plain, processor_of(plain)) for end in ("", suffix)}
    return any(fnmatchcase(each, pattern.lower()) for pattern in patterns for each in spellings)


def check_patterns(patterns: Iterable[str], cells: Collection[str]) -> None:
    """Raises ValueError: a rule that is mistyped must not be quietly without effect."""
    for pattern in patterns:
        if not any(matches(cell, [pattern]) for cell in cells):
            near = difflib.get_close_matches(pattern, cells, n=1, cutoff=0.4)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{pattern!r} matches no cell{hint}")


def for_arch(table: Mapping[str, Value], arch: str) -> Value | None:
    """The value of the first key that names the architecture, its family or a pattern."""
    return next((table[key] for key in table if matches(arch, arch_patterns(key))), None)


def arch_patterns(key: str) -> list[str]:
    """Raises ValueError."""
    if not re.search(r"[*?\[]", key):
        return parse_archs([key])
    if not any(matches(arch, [key]) for arch in known_archs()):
        raise ValueError(f"{key!r} matches no architecture")
    return [key]
