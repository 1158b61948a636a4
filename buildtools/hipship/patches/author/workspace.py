"""Where a refresh waits while the user resolves a conflict: TREE/.hipship/refresh."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hipship.base.errors import BadInputError
from hipship.base.files import digest_of, read_user_bytes, remove_tree, write_text
from hipship.base.git import Git
from hipship.patches.patch import PATCH_LIMIT, Patch, make_patch, read_patch
from hipship.patches.series import Series

_VERSION = 1
_PLACE = ".hipship/refresh"


@dataclass
class RefreshState:
    folder: str
    listing: str | None
    is_spec: bool
    # The name and options of every patch of the series, and a hash of all their files.
    patches: list[tuple[str, Sequence[str]]]
    digest: str
    pending: list[str]
    # The commit of each patch that applies to the old upstream.
    commits: dict[str, str]
    upstream: list[str]
    # The new upstream with the finished patches.
    head: str
    keep_offsets: bool
    statuses: dict[str, str] = field(default_factory=dict)
    # While the first pending patch waits for the user: its conflicts by file, and its other files.
    conflicts: dict[str, str] | None = None
    touched: list[str] = field(default_factory=list)
    is_lone: bool = False
    # The patch, file and problem of each resolution that the user may not have meant.
    doubts: list[tuple[str, str, str]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        series: Series,
        selected: Sequence[Patch],
        commits: dict[str, str],
        upstream: list[str],
        head: str,
        keep_offsets: bool,
    ) -> "RefreshState":
        listing = str(series.listing.absolute()) if series.listing else None
        patches = [(patch.name, list[str](patch.options)) for patch in series.patches]
        place = (str(series.directory.absolute()), listing, series.is_spec)
        pending = [patch.name for patch in selected]
        progress = cls(
            *place, [*patches], _digest(series), pending, commits, upstream, head, keep_offsets
        )
        progress.is_lone = series.is_lone
        return progress

    def series(self) -> Series:
        directory = Path(self.folder)
        patches = [
            read_patch(directory / name, name, options, None) for name, options in self.patches
        ]
        listing = Path(self.listing) if self.listing else None
        series = Series(directory, patches, listing, self.is_spec, self.is_lone)
        if _digest(series) != self.digest:
            raise BadInputError(
                f"{directory} has changed since the refresh began",
                "Undo that change, or give the refresh up with --abort and start again.",
            )
        return series

    def finish_patch(self, status: str) -> None:
        self.statuses[self.pending.pop(0)] = status
        self.conflicts, self.touched = None, []


def _digest(series: Series) -> str:
    listing = read_user_bytes(series.listing) if series.listing and not series.is_spec else b""
    return digest_of([listing.hex(), *(patch.sha256 for patch in series.patches)])


@dataclass(frozen=True)
class RefreshWorkspace:
    tree: Path

    @classmethod
    def around(cls, directory: Path) -> "RefreshWorkspace | None":
        """The refresh of this folder, or of one above it."""
        trees = (directory, *directory.resolve().parents)
        return next((cls(tree) for tree in trees if (tree / _PLACE).is_dir()), None)

    @property
    def directory(self) -> Path:
        return self.tree / _PLACE

    @property
    def git(self) -> Git:
        return Git(self.directory, is_ours=True)

    @property
    def how_to_go_on(self) -> str:
        return (
            f"Make that file what the patch should leave, then run `hipship patch refresh "
            f"--tree {shlex.quote(str(self.tree))} "
            "--continue`. --skip drops the patch, and --abort leaves the series as it was."
        )

    @property
    def _own(self) -> Path:
        return self.directory / ".git/hipship"

    @contextmanager
    def creating(self) -> Iterator[Git]:
        if self.directory.exists() or self.directory.parent.is_symlink():
            raise BadInputError(
                f"a refresh is under way in {self.directory}",
                "Go on with --continue, or --abort it.",
            )
        try:
            git = Git.create(self.directory)
            self._own.mkdir()
            # Keeps the work tree out of the user's repository, and out of builds.
            (self.directory.parent / ".gitignore").write_text("*\n")
            (self.directory.parent / "CACHEDIR.TAG").touch()
            yield git
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        remove_tree(self.directory)
        for name in (".gitignore", "CACHEDIR.TAG"):
            (self.directory.parent / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.directory.parent.rmdir()

    def save(self, progress: RefreshState) -> None:
        write_text(
            self._own / "progress.json", json.dumps({"version": _VERSION, **asdict(progress)})
        )

    def load(self) -> RefreshState:
        if not self.directory.is_dir():
            raise BadInputError(f"another run has ended the refresh in {self.tree}")
        try:
            stored: dict[str, Any] = json.loads((self._own / "progress.json").read_bytes())
            if stored.pop("version") > _VERSION:
                raise BadInputError(f"a newer hipship began {self.directory}", "Upgrade hipship.")
            return RefreshState(**stored)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInputError(
                f"{self.directory} is damaged", "Give it up with --abort."
            ) from error

    def read_series(self) -> Series:
        return self.load().series()

    def keep_result(self, patch: Patch) -> None:
        (self._own / digest_of(patch.name)).write_bytes(patch.saved)

    def result_for(self, patch: Patch) -> Patch:
        file = self._own / digest_of(patch.name)
        saved = read_user_bytes(file, PATCH_LIMIT) if file.exists() else None
        return patch if saved is None else make_patch(patch.name, saved, patch.options)
