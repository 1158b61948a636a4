"""The site's page for people: each ROCm version, with the command that installs from its index."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from hipship.artifacts.manifest import SBOM_SUFFIX
from hipship.config.wheels import ALL_GROUPS
from hipship.publish.ledger import LedgerEntry
from hipship.publish.simple_index import GENERATOR
from hipship.registry import UNIVERSAL

# What a visitor of the site can install, and by which command.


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


# The page for people: each ROCm version, with the command that installs from its index.

_UNKNOWN_URL = "URL-OF-THE-SITE/"

# A site that was not told its address learns it from the browser, in a form that needs no quotes.
_SCRIPT = r"""
const escaped = (sign) => "%" + sign.charCodeAt(0).toString(16);
const site = new URL(".", location.href).href.replace(/[!$&'()*;|]/g, escaped);
for (const place of document.querySelectorAll(".site")) place.textContent = site;
"""


def front_page(offers: Sequence[Offer], url: str | None) -> str:
    projects = list(dict.fromkeys(offer.first.project for offer in offers))
    title = escape(", ".join(projects) if len(projects) <= 3 else "Python packages")
    summary = escape(offers[0].first.summary) if len(projects) == 1 else ""
    sections = (
        _section(index, list(listed), url or _UNKNOWN_URL)
        for index, listed in groupby(offers, lambda offer: offer.first.index)
    )
    return "\n".join(
        [
            f'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{GENERATOR}',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<link rel="icon" href="data:,">',
            f"<title>{title}</title>",
            f"<style>\n{Path(__file__).with_name('templates').joinpath('front_page.css').read_text()}</style>",
            f"</head>\n<body>\n<h1>{title}</h1>",
            *([f"<p>{summary}</p>"] if summary else []),
            '<p class="quiet">Take the index of your ROCm: <code>hipconfig --version</code> or '
            "<code>torch.version.hip</code> tells which that is. "
            "With uv, write <code>uv pip install</code>.</p>",
            *sections,
            *([] if url else [f"<script>{_SCRIPT}</script>"]),
            "</body>\n</html>\n",
        ]
    )


def _section(index: str, offers: Sequence[Offer], url: str) -> str:
    heading = re.sub("^rocm", "ROCm ", re.sub("^cuda", "CUDA ", index))
    if index.startswith(UNIVERSAL):
        heading = f"{index.capitalize()}: one wheel for several ROCm versions"
    body = "\n".join(_offer(offer, url) for offer in offers)
    return f'<section id="{escape(index)}">\n<h2>{escape(heading)}</h2>\n{body}\n</section>'


def _offer(offer: Offer, url: str) -> str:
    first = offer.first
    smaller = f"in place of [{ALL_GROUPS}], any of {', '.join(f'[{g}]' for g in first.groups)}"
    facts = {
        "ROCm": escape(", ".join(first.rocm)),
        "GPUs": escape(" ".join(first.archs)),
        "Groups": escape(smaller) if first.groups else "",
        "Features": escape(", ".join(first.features)),
        "Python": escape(first.requires_python or ""),
        "Files": "<br>".join(
            [
                *map(_file, offer.files),
                f'<a href="{quote(f"{first.index}/{first.project}/")}">every version</a>',
            ]
        ),
    }
    rows = "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in facts.items() if text)
    command = escape(offer.command(url))
    command = command.replace(_UNKNOWN_URL, f'<span class="site">{_UNKNOWN_URL}</span>')
    return f"<pre>{command}</pre>\n<dl>{rows}</dl>"


def _file(file: LedgerEntry) -> str:
    size = f"{file.size / 1e6:.1f} MB" if file.size >= 1e5 else f"{file.size / 1e3:.0f} kB"
    sbom = f', <a href="{quote(file.path + SBOM_SUFFIX)}">SBOM</a>' if file.has_sbom else ""
    return f'<a href="{quote(file.path)}">{escape(file.filename)}</a> ({size}{sbom})'
