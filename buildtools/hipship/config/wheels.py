"""The recipe's [wheel] section: how wheels are merged, split and compressed."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from hipship.config.fields import Archs, MemberPatterns, Section, shaped
from hipship.rocm.architectures import is_nvidia, processor_of

# The extra that installs every group.
ALL_GROUPS = "all"


GroupName = Annotated[str, *shaped(r"[a-z0-9]+(-[a-z0-9]+)*", "a lower-case name such as rdna3")]


class Wheels(Section):
    per_sdk: MemberPatterns = Field(
        [], description="Files or directories of which the universal wheel keeps each SDK's copy."
    )
    any_sdk: MemberPatterns = Field(
        [],
        description="Data files or directories that differ by SDK, though any one copy will do. "
        "It does not cover host code.",
    )
    groups: dict[GroupName, Archs] = Field(
        {}, description="Architectures whose code goes into a wheel of its own, by name."
    )
    compress: bool = Field(True, description="Compress GPU code where the compiler can.")

    @model_validator(mode="after")
    def _groups_do_not_overlap(self) -> Self:
        if ALL_GROUPS in self.groups:
            raise ValueError(f"{ALL_GROUPS!r} stands for every group: give this one another name")
        owners: dict[str, str] = {}
        for name, archs in self.groups.items():
            for arch in archs:
                if is_nvidia(arch):
                    raise ValueError(f"group {name} has {arch}, but only ROCm's wheels are split")
                if (owner := owners.setdefault(processor_of(arch), name)) != name:
                    raise ValueError(f"{arch} is in two groups, {owner} and {name}")
        return self

    def groups_of(self, archs: Sequence[str]) -> dict[str, list[str]]:
        """Return the architectures by group, or nothing if wheels are not split.

        An architecture that the recipe puts in no group gets a group of its own.
        """
        if not self.groups or any(map(is_nvidia, archs)):
            return {}
        owners = {processor_of(arch): name for name in self.groups for arch in self.groups[name]}
        found: dict[str, list[str]] = {}
        for arch in sorted(archs):
            found.setdefault(owners.get(processor_of(arch), processor_of(arch)), []).append(arch)
        return found
