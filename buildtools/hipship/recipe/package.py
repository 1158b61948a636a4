"""The recipe's keys for the project itself, and for where its source is."""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from hipship.recipe.fields import AS_LIST, Name, Section, Text, as_text, shaped

Line = Annotated[str, *shaped(r"[^\x00-\x1f]+", "one line of text")]
# git would take a word that starts with a hyphen for an option.
GitWord = Annotated[str, *shaped(r"[^\x00-\x20-][^\x00-\x1f]*", "a name that git takes")]


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "file") or re.search(r"\s", url):
        raise ValueError(f"{url!r} is no http://, https:// or file:// URL")
    return url


def _archive_place(text: str) -> str:
    return check_url(text) if "://" in text else text


def _inner_directory(text: str) -> str:
    directory = os.path.normpath(text.replace("\\", "/"))
    if os.path.isabs(directory) or directory.split("/")[0] == "..":
        raise ValueError(f"{text!r} is not a folder inside the source")
    return directory


def _checksum(value: object) -> object:
    return value.strip().lower().removeprefix("sha256:") if isinstance(value, str) else value


def _version(text: str) -> str:
    return str(Version(text))


class ArchiveSource(Section):
    url: Annotated[Text, AfterValidator(_archive_place)] = Field(
        description="A tar or zip archive: its URL, or its path relative to the recipe."
    )
    sha256: Annotated[
        str,
        *shaped("[0-9a-fA-F]{64}", "a SHA-256 hash of 64 hex digits"),
        BeforeValidator(_checksum),
    ] = Field(description="The archive's SHA-256 hash, as sha256sum prints it.")


class GitSource(Section):
    git: GitWord = Field(description="A repository: its URL, or its path relative to the recipe.")
    rev: Annotated[GitWord, BeforeValidator(as_text)] = Field(
        description="A commit, tag or branch. Without a lock, it is looked up on every run."
    )
    submodules: bool = Field(True, description="Whether to fetch the submodules too.")


def _kind_of_source(value: object) -> str:
    if isinstance(value, dict):
        return "[git]" if value.keys() & GitSource.model_fields else "[archive]"
    if isinstance(value, GitSource):
        return "[git]"
    return "[archive]" if isinstance(value, ArchiveSource) else "[folder]"


class Package(Section):
    name: Name = Field(description="The project's name in manifests and logs.")
    source: Annotated[
        Annotated[Text, Tag("[folder]")]
        | Annotated[ArchiveSource, Tag("[archive]")]
        | Annotated[GitSource, Tag("[git]")],
        Discriminator(_kind_of_source),
    ] = Field(
        ".",
        description="The source: a folder relative to the recipe, { url, sha256 } or { git, rev }.",
    )
    subdirectory: Annotated[Text, AfterValidator(_inner_directory)] = Field(
        ".", description="The project's folder in the source. The build still sees all the source."
    )
    add: dict[Annotated[Text, AfterValidator(_inner_directory)], Annotated[list[Text], AS_LIST]] = (
        Field(
            {},
            description="By a folder of the source, files and folders to lay into it.",
        )
    )
    omit: Annotated[list[Annotated[Text, AfterValidator(_inner_directory)]], AS_LIST] = Field(
        [],
        description="Files and folders of the source to leave out, such as an unused submodule.",
    )
    patches: Text | None = Field(None, description="The folder that holds a quilt `series` file.")
    version: Annotated[str, BeforeValidator(as_text), AfterValidator(_version)] | None = Field(
        None,
        description="A fixed version for wheels. With version-from, the one before the first tag.",
    )
    version_from: Annotated[Text, AfterValidator(_inner_directory)] | None = Field(
        None,
        description="Where every format takes its version from: git, or a file of the project's.",
    )
    summary: Line | None = Field(
        None, description="One line about a project with no Python, for its wheel."
    )
    license: Line | None = Field(
        None, description="The SPDX expression of a project with no Python, for its wheel."
    )
