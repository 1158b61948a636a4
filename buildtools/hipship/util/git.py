"""Runs git so that neither the user's settings nor a hook's variables change the result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.util import process
from hipship.util.errors import failure

_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"),
    *("GIT_DIFF_OPTS", "GIT_DEFAULT_HASH", "GIT_CONFIG_PARAMETERS"),
)
# A tree's .gitattributes would convert line endings, or hide a file from diff and merge.
_VERBATIM = "* -text -eol -filter -ident -working-tree-encoding !diff !merge\n"
COMMITTER = ("hipship", "hipship@invalid")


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
        """Run a command that was given -z, and return the names that it prints."""
        return self(*arguments).split("\0")[:-1]
