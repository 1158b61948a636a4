"""Chooses the git tag that gives a commit its version, in a checkout or a fetched revision."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hipship.util.git import Git

_VERSION_TAG = r"(?!debian/)(?:[\w./-]*?[-_/])??[A-Za-z]?(\d[\w.+-]*)$"


class NearestTag(NamedTuple):
    """A commit's nearest tag, and the number of commits since that tag."""

    tag: str
    distance: int

    @classmethod
    def parse(cls, description: str) -> "NearestTag | None":
        """Parse the output of `git describe --long`."""
        found = re.fullmatch(r"(.+)-(\d+)-g\w+", description.strip())
        return cls(found[1], int(found[2])) if found else None


def nearest_tag(git: Git, regex: str | None = None, globs: Sequence[str] = ()) -> NearestTag | None:
    """Return HEAD's nearest tag that names a version. Of several on one commit, the highest."""
    fields = "--format=%(refname:strip=2) %(tag)"
    lines = git("tag", "--list", "--no-column", "--merged=HEAD", fields, *globs).splitlines()
    # `git describe` calls a renamed tag by the name that it was annotated with.
    annotated = {words[0]: words[-1] for words in map(str.split, lines)}
    versions = {tag: version for tag in annotated if (version := version_in_tag(tag, regex))}
    # Tags such as nightly-20250101 and issue-42 count only if no other names a version.
    releases = [tag for tag in versions if not re.fullmatch(r"[^.]*[-_/]\d+", tag)]
    tags = releases or list(versions)
    if not tags:
        return None
    matches = [f"--match={tag}" for tag in tags]
    nearest = NearestTag.parse(git("describe", "--tags", "--long", *matches))
    assert nearest
    name = next(tag for tag in tags if nearest.tag in (tag, annotated[tag]))
    on_commit = git("tag", "--no-column", f"--points-at=refs/tags/{name}^{{commit}}").split()
    highest = max((tag for tag in on_commit if tag in tags), key=lambda tag: Version(versions[tag]))
    return NearestTag(highest, nearest.distance)


def version_in_tag(tag: str, regex: str | None) -> str | None:
    """Return the version in a tag such as v1.2, rocm-6.4.1 or b4567, or by a project's regex."""
    found = re.match(regex or _VERSION_TAG, tag)
    if found is None:
        return None
    return public_version(found.groupdict().get("version") or found[min(1, found.re.groups)])


def public_version(text: object) -> str | None:
    """Return the normalised PEP 440 version without its local part, or None if it is invalid."""
    try:
        return Version(str(text)).public
    except InvalidVersion:
        return None
