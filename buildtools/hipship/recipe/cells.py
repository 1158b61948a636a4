"""The identifiers of cells, and the patterns by which recipes and flags choose them."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from hipship.base.suggest import unknown
from hipship.recipe.axes import PLAIN, Variant
from hipship.recipe.wheels import UNIVERSAL
from hipship.rocm.architectures import known_archs, parse_archs, processor_of, split_list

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
