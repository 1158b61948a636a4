"""The sets of GPU code that should each serve every architecture."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hipship.audit.kernel_files import is_kernel_file
from hipship.audit.model import Binary
from hipship.rocm.architectures import processor_of, runs_on, sort_archs

_ARCH_IN_NAME = re.compile(
    r"gfx\d[0-9a-fxX]*((-\d)?-generic|-(all|d?c?gpu|igpu))?([-:_.](xnack|sramecc)[+-]?)*"
)


@dataclass(frozen=True)
class CodeUnit:
    """One binary, or files that stand in for each other, such as k_gfx90a.co and k_gfx942.co."""

    # A binary's path, or a pattern.
    path: str
    binaries: tuple[Binary, ...]
    bundles: tuple[frozenset[str], ...]
    is_pooled: bool = False

    @property
    def archs(self) -> list[str]:
        return sort_archs(arch for bundle in self.bundles for arch in bundle)

    @property
    def subject(self) -> str:
        return self.binaries[0].path if len(self.binaries) == 1 else self.path

    @property
    def names(self) -> str:
        return " ".join(binary.path for binary in self.binaries)

    def lacking(self, gpu: str) -> int:
        """How many bundles have nothing that the GPU can run."""
        return sum(not any(runs_on(code, gpu) for code in bundle) for bundle in self.bundles)

    def needs_xnack(self, gpu: str) -> bool:
        """GPUs start with it off."""
        return "xnack" not in gpu and not self.lacking(gpu) and bool(self.lacking(f"{gpu}:xnack-"))

    def describe(self, count: int) -> str:
        if self.is_pooled:
            return f"the files {self.path}" if len(self.binaries) > 1 else self.binaries[0].path
        return f"{count} of {len(self.bundles)} offload bundles in {self.path}"


def units_of(binaries: Iterable[Binary]) -> list[CodeUnit]:
    holders = [each for each in binaries if each.bundles and not is_kernel_file(each.path)]
    groups = group_directories(holders)
    units: list[CodeUnit] = []
    pools: dict[str, list[Binary]] = {}
    for binary in holders:
        if pattern := pool_of(binary, groups):
            pools.setdefault(pattern, []).append(binary)
        else:
            units.append(CodeUnit(binary.path, (binary,), binary.bundles))
    for pattern, members in pools.items():
        # What only some of a file's bundles have, it can't run.
        whole = (frozenset.intersection(*member.bundles) for member in members)
        units.append(CodeUnit(pattern, tuple(members), (frozenset[str]().union(*whole),), True))
    return units


def group_directories(binaries: Iterable[Binary]) -> set[str]:
    """Sister folders with copies of one file, each for other GPUs: cdna/k.so and rdna/k.so."""
    copies: dict[tuple[str, str], list[Binary]] = {}
    for binary in (each for each in binaries if each.bundles and "/" in each.path):
        directory, rest = _split(binary.path)
        copies.setdefault((posixpath.dirname(directory), rest), []).append(binary)
    directories: set[str] = set()
    for group in (each for each in copies.values() if len(each) > 1):
        processors = [name for each in group for name in {*map(processor_of, each.archs)}]
        if len(processors) == len(set(processors)):
            directories.update(_split(each.path)[0] for each in group)
    return directories


def pool_of(binary: Binary, groups: Collection[str]) -> str | None:
    directory, rest = _split(binary.path)
    if directory in groups:
        return posixpath.join(posixpath.dirname(directory), "*", rest)
    if _ARCH_IN_NAME.search(binary.path):
        return _ARCH_IN_NAME.sub("*", binary.path)
    is_for_one_gpu = len(set(map(processor_of, binary.archs))) == 1
    if binary.kind in ("code-object", "kpack") and is_for_one_gpu:
        return posixpath.join(posixpath.dirname(binary.path), "*")
    return None


def _split(path: str) -> tuple[str, str]:
    """The folder that could be a group's, and what follows: cdna and rocm7.2/k.so."""
    directory, name = posixpath.split(path)
    above, last = posixpath.split(directory)
    return (above, f"{last}/{name}") if above and last.startswith("rocm") else (directory, name)
