"""Runs git, shielded from GIT_DIR and like settings, and finds a commit's version tag."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hipship.util import process
from hipship.util.errors import failure

_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"),
    *("GIT_DIFF_OPTS", "GIT_DEFAULT_HASH", "GIT_CONFIG_PARAMETERS"),
)
# A tree's .gitattributes would convert line endings, or hide a file from diff and merge.
_VERBATIM = "* -text -eol -filter -ident -working-tree-encoding !diff !merge\n"
COMMITTER = ("hipship", "hipship@invalid")

_VERSION_TAG = r"(?!debian/)(?:[\w./-]*?[-_/])??[A-Za-z]?(\d[\w.+-]*)$"


def is_checkout(directory: Path) -> bool:
    """Return whether `directory` is the top of a git checkout, even an unreadable one."""
    repository = f"{directory}/.git"
    if os.path.isdir(repository) and os.access(repository, os.X_OK):
        return os.path.lexists(f"{repository}/HEAD")
    return os.path.lexists(repository)


@dataclass(frozen=True)
class Git:
    """Runs git commands in one directory."""

    directory: Path
    # A repository that hipship made ignores the user's git settings.
    is_ours: bool = False
    # The options between `git` and each sub-command.
    options: tuple[str, ...] = ()

    @classmethod
    def reading(cls, directory: Path) -> "Git | None":
        """Return a Git for reading the checkout that holds `directory`, or None outside one.

        It reads a checkout of another owner too, such as one mounted in a container. Such a
        repository's settings can't be trusted, so those that would run a program are turned off.
        """
        top = next(filter(is_checkout, (directory, *directory.parents)), None)
        if top is None:
            return None
        places = (f"--git-dir={top}/.git", f"--work-tree={top}")
        inert = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never")
        return cls(directory, options=(*places, *inert))

    @classmethod
    def create(cls, directory: Path) -> "Git":
        directory.mkdir(parents=True, exist_ok=True)
        git = cls(directory, is_ours=True)
        git("init", "--quiet", "--template=", "--initial-branch=patches")
        (directory / ".git/info").mkdir()
        (directory / ".git/info/attributes").write_text(_VERBATIM)
        return git

    def attempt(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> process.CommandResult:
        """Run a git command and return its result, even if it fails."""
        variables = dict(env or {})
        if self.is_ours:
            variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
            variables["GIT_CEILING_DIRECTORIES"] = str(self.directory.resolve().parent)
            for role in ("AUTHOR", "COMMITTER"):
                variables[f"GIT_{role}_NAME"], variables[f"GIT_{role}_EMAIL"] = COMMITTER
        unset = [f"--unset={name}" for name in _REPOSITORY_VARIABLES if name not in variables]
        command = ["env", *unset, process.find_program("git"), *self.options, *arguments]
        shown = ["git", *arguments]
        return process.run(command, cwd=self.directory, env=variables, stdin=stdin, shown=shown)

    def __call__(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> str:
        result = self.attempt(*arguments, stdin=stdin, env=env)
        if not result.ok:
            raise failure(f"git {arguments[0]}", result.output)
        return result.stdout

    def resolve(self, revision: str) -> str | None:
        result = self.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        return result.stdout.strip() if result.ok else None

    def names(self, *arguments: str) -> list[str]:
        """Run a git command that has -z, and return its NUL-separated output as a list."""
        return self(*arguments).split("\0")[:-1]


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
