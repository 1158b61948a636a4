"""Which states of a series a repository has seen: from-git may overwrite only those."""

from collections.abc import Sequence

from hipship.base.errors import BadInputError
from hipship.base.files import digest_of
from hipship.base.git import Git
from hipship.patches.author import history
from hipship.patches.author.message import plain_message
from hipship.patches.findings import listed
from hipship.patches.patch import Patch
from hipship.patches.series import Series, listing_line
from hipship.patches.snapshot import FileEntry

# An empty file for each mark of what from-git has written. The name holds the format's version.
_WRITTEN = "refs/hipship/written-1"


def _file_mark(name: str, saved: bytes) -> str:
    return digest_of([name, saved.hex()])


def _order_mark(patches: Sequence[Patch]) -> str:
    return digest_of({"order": list(map(listing_line, patches))})


def _marks(patches: Sequence[Patch]) -> set[str]:
    return {_order_mark(patches), *(_file_mark(patch.name, patch.saved) for patch in patches)}


def _written(git: Git) -> set[str]:
    return set(history.read_files(git, _WRITTEN)) if git.resolve(_WRITTEN) else set()


def note_written(git: Git, patches: Sequence[Patch]) -> None:
    files = dict.fromkeys(_written(git) | _marks(patches), FileEntry(b""))
    history.commit_all(git, _WRITTEN, [(plain_message("What from-git has written"), files)])


def refuse_to_lose(
    series: Series, originals: Sequence[Patch], patches: Sequence[Patch], git: Git
) -> None:
    """`originals` went to git, unless it is some other branch. `patches` are to be written."""
    seen = _marks(originals) | _marks(patches) | _written(git)
    coming = [patch.name for patch in patches]
    # With no originals, a commit is the new version of the series' patch of its name.
    replaceable = set() if originals else set(coming) & set(series.names)
    files = {name: series.directory / name for name in [*series.names, *coming]}
    unseen = [
        name
        for name, file in files.items()
        if name not in replaceable and file.is_file()
        if _file_mark(name, file.read_bytes()) not in seen
    ]
    if unseen:
        problem = f"{listed(unseen)}: changed or added in {series.directory}"
    elif originals and series.patches and not series.is_spec:
        if _order_mark(series.patches) in seen:
            return
        problem = f"patches were removed, reordered or given options in {series.directory}"
    else:
        return
    raise BadInputError(
        f"{problem}, and {git.directory} does not know of it",
        "Nothing was written. Name a new folder with --series, and compare the two.",
    )
