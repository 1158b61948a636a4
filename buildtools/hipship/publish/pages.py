"""Renders the site's pages: the simple index that installers read, and the front page."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from urllib.parse import quote

from packaging.version import Version

from hipship.artifacts.manifest import SBOM_SUFFIX
from hipship.config.model import ALL_GROUPS
from hipship.publish.ledger import LedgerEntry, group_by_index
from hipship.registry import UNIVERSAL
from hipship.util.templates import render_template

# Version 1.1 has PEP 700's sizes and versions.
_API_VERSION = "1.1"
_html_page = partial(render_template, __package__, "simple_index.html", api_version=_API_VERSION)


def index_pages(entries: Sequence[LedgerEntry]) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each package index page, before any page that links to it."""
    for index, projects in group_by_index(entries).items():
        for name, files in projects.items():
            versions = list(dict.fromkeys(file.version for file in files))
            as_json = _json_page(name=name, versions=versions, files=list(map(_as_json, files)))
            yield f"{index}/{name}/index.html", _html_page(title=name, projects=[], files=files)
            yield f"{index}/{name}/index.json", as_json
        yield f"{index}/index.html", _html_page(title=index, projects=projects, files=[])
        yield f"{index}/index.json", _json_page(projects=[{"name": name} for name in projects])


def is_own_page(data: bytes) -> bool:
    """Return whether hipship wrote this HTML or JSON page."""
    is_own_html = b'<meta name="generator" content="hipship">' in data
    return is_own_html or data.startswith(b'{\n "meta": {\n  "api-version": ')


def _as_json(file: LedgerEntry) -> dict[str, object]:
    # dist-info-metadata is left out: as a table, it crashes pip from 22.3 to 23.1.
    fields: dict[str, object] = {
        "filename": file.filename,
        "url": quote(file.filename),
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "core-metadata": {"sha256": file.metadata_sha256} if file.is_wheel else False,
    }
    if file.requires_python:
        fields["requires-python"] = file.requires_python
    return fields


def _json_page(**fields: object) -> str:
    return json.dumps({"meta": {"api-version": _API_VERSION}, **fields}, indent=1) + "\n"


@dataclass(frozen=True)
class IndexRelease:
    """One version of a project in one index."""

    # Wheels come first.
    files: Sequence[LedgerEntry]
    # Whether the index has everything that it requires.
    is_self_contained: bool
    # The other projects of its index that it requires, directly or not.
    siblings: Sequence[str] = ()

    @property
    def first(self) -> LedgerEntry:
        return self.files[0]

    def install_command(self, site_url: str) -> str:
        """Return a pip command that can't install a stranger's release from PyPI instead.

        If PyPI is needed too, our own files are installed first, from this index alone.
        """
        first = self.first
        index = f"{site_url}{first.index}/"
        extra = f"[{ALL_GROUPS}]" if first.groups else ""
        requirement = f"{first.project}{extra}=={first.version}"
        if self.is_self_contained:
            return _pip_install("--index-url", index, requirement)
        command = _pip_install("--extra-index-url", index, requirement)
        own = list(self.siblings)
        could_be_on_pypi = not Version(first.version).local  # PyPI refuses local versions.
        if could_be_on_pypi and first.is_wheel:
            names = [first.project, *first.group_projects]
            own = [f"{name}=={first.version}" for name in names] + own
        elif could_be_on_pypi:
            command = _pip_install(site_url + first.path)
        if not own:
            return command
        return f"{_pip_install('--no-deps', '--index-url', index, *own)} && {command}"


def render_front_page(releases: Sequence[IndexRelease], url: str | None) -> str:
    values = {"heading": _heading, "all_groups": ALL_GROUPS, "sbom_suffix": SBOM_SUFFIX}
    return render_template(__package__, "front_page.html", releases=releases, url=url, **values)


def newest_releases(entries: Sequence[LedgerEntry]) -> Iterator[IndexRelease]:
    """Yield the newest release of each project in each index, once for each local version."""
    for projects in group_by_index(entries).values():
        index_files = [file for files in projects.values() for file in files]
        groups = {name for file in index_files for name in file.group_projects}
        # Any project of the index counts, since what a release requires may require more.
        needs_pypi = any(not projects.keys() >= set(file.requires) for file in index_files)
        for name, files in projects.items():
            if name in groups:
                continue
            wheels = [file for file in _newest(files) if file.is_wheel]
            sdists = [file for file in _newest(files) if not file.is_wheel]
            for _, group in groupby(wheels, lambda file: file.version):
                same_version = list(group)
                is_self_contained = not (needs_pypi and any(file.requires for file in same_version))
                siblings = _required_projects(same_version[0], projects) - groups
                yield IndexRelease([*same_version, *sdists], is_self_contained, sorted(siblings))
            if not wheels:
                # Building an sdist takes a build back end from PyPI.
                yield IndexRelease(sdists, is_self_contained=False)


def _required_projects(wheel: LedgerEntry, projects: Mapping[str, list[LedgerEntry]]) -> set[str]:
    """Return the other projects with wheels in the index that a wheel requires, directly or not."""
    found, pending = {wheel.project}, list(wheel.requires)
    while pending:
        project = pending.pop()
        wheels = [file for file in projects.get(project, []) if file.is_wheel]
        if wheels and project not in found:
            found.add(project)
            pending += [name for file in _newest(wheels) for name in file.requires]
    return found - {wheel.project}


def _newest(files: Sequence[LedgerEntry]) -> list[LedgerEntry]:
    """Return the files of the newest release. As for pip, a pre-release is the last resort."""
    public = {file.version: Version(Version(file.version).public) for file in files}
    newest = max(public.values(), key=lambda version: (not version.is_prerelease, version))
    return [file for file in files if public[file.version] == newest]


def _pip_install(*arguments: str) -> str:
    return shlex.join(["pip", "install", *arguments])


def _heading(index: str) -> str:
    if index.startswith(UNIVERSAL):
        return f"{index.capitalize()}: one wheel for several ROCm versions"
    return re.sub("^rocm", "ROCm ", re.sub("^cuda", "CUDA ", index))
