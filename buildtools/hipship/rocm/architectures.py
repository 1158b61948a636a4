"""Parses, sorts and compares GPU architectures, by the table in architectures.toml."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from packaging.version import Version

from hipship.rocm.releases import PORTABLE_CODE
from hipship.util.errors import unknown_name
from hipship.util.files import read_data_file

# Code that the runtime compiles for whichever GPU it finds.
SPIRV = "amdgcnspirv"


@functools.cache
def _table() -> dict[str, Any]:
    return read_data_file(__file__, "architectures.toml")


@functools.cache
def _processors() -> dict[str, dict[str, Any]]:
    """Map each AMD GPU to its group in the table, which may have features, since and until."""
    return {name: group for group in _table()["group"] for name in group["names"]}


def processor_with_number(number: int) -> str | None:
    """Return the GPU that has this number in a code object's ELF flags."""
    return next((name for name, own in _table()["numbers"].items() if own == number), None)


def known_archs() -> list[str]:
    return [*_processors(), *_table()["nvidia"]["names"]]


def is_nvidia(arch: str) -> bool:
    return arch.startswith("sm")


def is_portable(code: str) -> bool:
    """Tell whether a target id is for several GPUs: a generic target, or SPIR-V."""
    return code == SPIRV or processor_of(code).endswith("-generic")


def first_to_load(code: str) -> str | None:
    """Return the first ROCm whose runtime takes portable code for a target id. None for a GPU's."""
    if not is_portable(code):
        return None
    group = _processors().get(processor_of(code), {})
    return str(group.get("loads-since") or group.get("since") or PORTABLE_CODE.since)


def runs_on(code: str, gpu: str) -> bool:
    """Tell whether `gpu` can run code built for the target id `code`, such as gfx90a:xnack+.

    A feature such as xnack only matters if both sides state it.
    """
    (built_for, *wanted), (processor, *modes) = code.split(":"), gpu.split(":")
    if built_for == SPIRV:
        return not is_nvidia(gpu)
    clash = {mode[:-1] for mode in wanted} & {mode[:-1] for mode in modes if mode not in wanted}
    return processor in (built_for, *_table()["generics"].get(built_for, ())) and not clash


def gpus_of(code: str) -> list[str]:
    """Return the GPUs that can run code for a target id: several for a generic one or SPIR-V."""
    if code == SPIRV:
        return [name for name in _processors() if name not in _table()["generics"]]
    return list(_table()["generics"].get(processor_of(code), [processor_of(code)]))


def split_list(values: Iterable[str]) -> list[str]:
    """Split lists that are written with `;`, `,` or spaces, and drop duplicates."""
    words = (word for value in values for word in re.split(r"[;,\s]+", value))
    return list(dict.fromkeys(filter(None, words)))


def parse_archs(values: Iterable[str]) -> list[str]:
    """Expand a user's GPU lists and family names to target ids, in order, or raise ValueError."""
    archs = list(dict.fromkeys(arch for word in split_list(values) for arch in _expand(word)))
    first_of_processor: dict[str, str] = {}
    for arch in archs:
        first = first_of_processor.setdefault(processor_of(arch), arch)
        if re.sub("[+-]", "", first) != re.sub("[+-]", "", arch):
            raise ValueError(
                f"{first} and {arch} can't be built together: "
                "give a feature its + or - in every entry for that GPU, or in none"
            )
    return archs


def _expand(word: str) -> list[str]:
    if is_nvidia(name := word.lower().replace("sm_", "sm")):
        if name not in _table()["nvidia"]["names"]:
            raise ValueError(unknown_name("architecture", word, _table()["nvidia"]["names"]))
        return [name]
    name, *features = word.lower().split(":")
    families = {family.lower(): members for family, members in _table()["families"].items()}
    if name not in _processors() and name not in families:
        raise ValueError(unknown_name("architecture", word.split(":")[0], _suggestions(name)))
    return [_with_features(processor, features) for processor in families.get(name, [name])]


def _suggestions(typo: str) -> list[str]:
    """Return the GPU names that a typo likely means (o for 0, swapped characters), or else all."""
    known = [*_processors(), *_table()["families"]]
    meant = "gfx" + typo.removeprefix("gfx").replace("o", "0").replace("_", "-")
    swapped = [name for name in known if sorted(name) == sorted(meant)]
    return [meant] if meant in known else swapped or known


def _with_features(processor: str, features: list[str]) -> str:
    known = _processors()[processor].get("features", ())
    accepted = [name + sign for name in known for sign in "+-"]
    for feature in features:
        if not accepted:
            raise ValueError(f"{processor} takes no feature such as :{feature}")
        if feature not in accepted:
            raise ValueError(unknown_name(f"{processor} feature", feature, accepted))
    if len({feature[:-1] for feature in features}) < len(set(features)):
        raise ValueError(f"{':'.join([processor, *features])} turns a feature both on and off")
    return canonical(":".join([processor, *features]))


def canonical(arch: str) -> str:
    """Return a target id as clang writes it, with its features sorted."""
    processor, *features = arch.split(":")
    return ":".join([processor, *sorted(set(features))])


def processor_of(arch: str) -> str:
    """Return `gfx90a` for `gfx90a:xnack+`."""
    return arch.partition(":")[0]


def sort_archs(archs: Iterable[str]) -> list[str]:
    """Sort by generation, so that gfx90a comes before gfx1030, and drop duplicates."""
    return sorted(set(archs), key=lambda arch: (_name_length(arch), arch))


def _name_length(arch: str) -> int:
    return len(processor_of(arch).removesuffix("-strict"))


def is_expected_in(arch: str, rocm: str) -> bool:
    """Predict whether a ROCm version can build for a GPU, when its compiler can't be asked."""
    group, version = _processors()[processor_of(arch)], Version(rocm)
    is_dropped = "until" in group and version >= Version(group["until"])
    return version >= Version(group.get("since", "0")) and not is_dropped
