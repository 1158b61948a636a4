"""Rewrites package relations: ROCm's names in debian/control, and the fields of a built .deb."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from hipship.sdk.vendor import Dependency

# Given a package's name and whether it is a build dependency, returns its replacements, or None.
Rename = Callable[[str, bool], list[str] | None]

# A field with its continuation lines, and the comments among them.
FIELD_VALUE = r"(.*(?:(?:\n#.*)*\n[ \t]+\S.*)*)"

_RELATIONS = re.compile(
    rf"^((Build-)?(?:Pre-)?(?:Depends|Recommends|Suggests)(?:-Arch|-Indep)?:){FIELD_VALUE}",
    re.M | re.I,
)
_BUILD_DEPENDS = re.compile(r"^Build-Depends:", re.M | re.I)
_SOURCE = re.compile(r"^Source:.*\n", re.M | re.I)
# The name, a qualifier such as :native, the version, and then architectures and build profiles.
_ALTERNATIVE = re.compile(r"\s*([a-z0-9][a-z0-9.+-]+)(:\w+)?\s*(\([^)]*\))?\s*(.*)", re.S)


def relations_of(dependencies: Iterable[Dependency]) -> list[str]:
    """Return dependencies as the relations of a control file."""
    relations = []
    for dependency in dependencies:
        names = " | ".join(dependency.names)
        if dependency.at_least:
            relations.append(f"{names} (>= {dependency.at_least})")
        if dependency.below:
            relations.append(f"{names} (<< {dependency.below})")
        if not dependency.at_least and not dependency.below:
            relations.append(names)
    return relations


def split_relations(value: str) -> list[str]:
    """Return the relations of a field, each on one line, without comments."""
    relations = re.sub(r"(?m)^#.*", "", value).split(",")
    return [" ".join(relation.split()) for relation in relations if relation.strip()]


def with_packages_renamed(control: str, rename: Rename) -> str:
    """Return a control file with other names in its dependencies. Other fields keep their text."""

    def field(found: re.Match[str]) -> str:
        name, is_for_build, old = found[1], bool(found[2]), split_relations(found[3])
        new = [each for relation in old for each in _renamed(relation, rename, is_for_build)]
        if new == old:
            return found[0]
        return name + "".join(f"\n {relation}," for relation in dict.fromkeys(new))

    return _RELATIONS.sub(field, control)


def _renamed(relation: str, rename: Rename, is_for_build: bool) -> list[str]:
    """Return the relations that replace one. The first alternative that is renamed replaces all.

    The version is dropped, since each provider numbers its packages in its own way.
    """
    for alternative in relation.split("|"):
        if parts := _ALTERNATIVE.fullmatch(alternative):
            names = rename(parts[1], is_for_build)
            if names is not None:
                return [f"{name} {parts[4]}".strip() for name in names]
    return [relation]


def with_build_depends(control: str, relations: Sequence[str]) -> str:
    """Return debian/control with these relations at the start of Build-Depends."""
    if not relations:
        return control
    if not _BUILD_DEPENDS.search(control):
        control = _SOURCE.sub(r"\g<0>Build-Depends:\n", control, count=1)
    added = "".join(f"\n {relation}," for relation in relations)
    return _BUILD_DEPENDS.sub(lambda field: field[0] + added, control, count=1)


def with_relations(value: str, relations: Iterable[str]) -> str:
    """Return a field's value with those of the relations that it lacks."""
    return ", ".join(dict.fromkeys([*split_relations(value), *relations]))


def with_former_names(value: str, former: Mapping[str, str]) -> str:
    """Return a field's value in which a package's former name will do as well."""
    relations = []
    for relation in split_relations(value):
        alternatives = [alternative.strip() for alternative in relation.split("|")]
        for alternative in list(alternatives):
            parts = _ALTERNATIVE.fullmatch(alternative)
            if parts and parts[1] in former:
                alternatives.append(former[parts[1]] + alternative.removeprefix(parts[1]))
        relations.append(" | ".join(dict.fromkeys(alternatives)))
    return ", ".join(relations)
