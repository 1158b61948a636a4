"""What a visitor of the site can install, and by which command."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.version import Version

from hipship.publish.ledger import LedgerEntry
from hipship.recipe.wheels import ALL_GROUPS


@dataclass(frozen=True)
class Offer:
    """One version of a project in one index."""

    # Wheels first.
    files: Sequence[LedgerEntry]
    is_self_contained: bool
    # The other projects of its index that it requires, directly or not.
    siblings: Sequence[str] = ()

    @property
    def first(self) -> LedgerEntry:
        return self.files[0]

    def command(self, site_url: str) -> str:
        """Return a pip command that can't take a stranger's release from PyPI instead."""
        first = self.first
        index = f"{site_url}{first.index}/"
        wanted = f"{first.project}{f'[{ALL_GROUPS}]' * bool(first.groups)}=={first.version}"
        if self.is_self_contained:
            return shlex.join(["pip", "install", "--index-url", index, wanted])
        last = ["--extra-index-url", index, wanted]
        own = list(self.siblings)
        # PyPI takes no local versions.
        is_public = not Version(first.version).local
        if is_public and first.metadata_sha256:
            names = [first.project, *(f"{first.project}-{group}" for group in first.groups)]
            own[:0] = [f"{name}=={first.version}" for name in names]
        elif is_public:
            last = [site_url + first.path]
        steps = [["--no-deps", "--index-url", index, *own], last] if own else [last]
        return " && ".join(shlex.join(["pip", "install", *step]) for step in steps)


def offers_in(entries: Sequence[LedgerEntry]) -> Iterator[Offer]:
    """The newest release of each project of each index, once for each of its local versions."""
    for _, of_index in groupby(entries, lambda entry: entry.index):
        projects = {name: list(each) for name, each in groupby(of_index, lambda e: e.project)}
        every = [file for files in projects.values() for file in files]
        groups = {f"{file.project}-{group}" for file in every for group in file.groups}
        needing_more = {f.project for f in every if not set(f.requires) <= set(projects)}
        for files in (files for name, files in projects.items() if name not in groups):
            newest = _newest(files)
            wheels = [file for file in newest if file.metadata_sha256]
            sdists = [file for file in newest if not file.metadata_sha256]
            for _, same in groupby(wheels, lambda file: file.version):
                listed = list(same)
                # What it requires may require more.
                is_whole = not any(file.requires for file in listed) or not needing_more
                siblings = _required(listed[0], every) - groups
                yield Offer([*listed, *sdists], is_whole, sorted(siblings))
            if not wheels:
                # Its build takes a back end from PyPI.
                yield Offer(sdists, is_self_contained=False)


def _required(wheel: LedgerEntry, index: Sequence[LedgerEntry]) -> set[str]:
    """Name the other projects with wheels in the index that a wheel requires, directly or not."""
    wheels = [file for file in index if file.metadata_sha256]
    found, wanted = {wheel.project}, set(wheel.requires)
    while more := wanted.intersection(file.project for file in wheels) - found:
        found |= more
        for project in more:
            newest = _newest([file for file in wheels if file.project == project])
            wanted.update(name for file in newest for name in file.requires)
    return found - {wheel.project}


def _newest(files: Sequence[LedgerEntry]) -> list[LedgerEntry]:
    """As installers see it: a pre-release only if there is nothing else."""
    releases = {file: Version(Version(file).public) for file in (each.version for each in files)}
    newest = max(releases.values(), key=lambda version: (not version.is_prerelease, version))
    return [file for file in files if releases[file.version] == newest]
